"""Streaming reads of a request's images, which are refused as early as possible.

Starlette's form parser is not used, because it writes each file above 1 MB to disk.
"""

import asyncio
import logging
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing
from dataclasses import dataclass, field

from fastapi import HTTPException, Request
from python_multipart.exceptions import FormParserError
from python_multipart.multipart import MultipartParser, parse_options_header

from foodtail.data import decode
from foodtail.server.api.schemas import IMAGES_FIELD, PredictOptions
from foodtail.server.api.settings import ServerSettings

MAX_FIELD_BYTES = 2**17  # enough for a prior over thousands of classes

# Its warnings quote bytes of the body. The response reports the error instead.
logging.getLogger("python_multipart").addHandler(logging.NullHandler())


@dataclass
class Upload:
    name: str | None
    data: bytearray = field(default_factory=bytearray)

    @property
    def is_unknown_format(self) -> bool:
        return len(self.data) >= decode.SIGNATURE_BYTES and not decode.has_signature(self.data)

    def append_chunk(self, chunk: bytes) -> None:
        """Discard `chunk` if the bytes so far already make decoding fail."""
        if not self.is_unknown_format:
            self.data += chunk


async def read_uploads(
    request: Request, settings: ServerSettings
) -> tuple[list[Upload], dict[str, str]]:
    """Return the images, and the options that are given as form fields."""
    media_type, parameters = parse_options_header(request.headers.get("content-type"))
    try:
        async with (
            asyncio.timeout(settings.upload_timeout),
            aclosing(_iterate_chunks(request, settings.max_body_megabytes)) as chunks,
        ):
            if media_type.lower() == b"multipart/form-data":
                form = _FormReader(max_image_count=settings.queue_size)
                return await form.read_parts(chunks, parameters.get(b"boundary", b""))
            return [await _read_raw_image(chunks)], {}
    except TimeoutError:
        raise HTTPException(
            408,
            f"The request body did not arrive within {settings.upload_timeout:g} s.",
            {"Connection": "close"},
        ) from None


async def _iterate_chunks(request: Request, max_megabytes: int) -> AsyncGenerator[bytes]:
    def check_size(byte_count: int) -> None:
        if byte_count > max_megabytes * 10**6:
            raise HTTPException(413, f"The request body is larger than {max_megabytes} MB.")

    check_size(int(request.headers.get("content-length", 0)))
    received_bytes = 0
    async for chunk in request.stream():  # a chunked body declares no length
        check_size(received_bytes := received_bytes + len(chunk))
        yield chunk


async def _read_raw_image(chunks: AsyncIterator[bytes]) -> Upload:
    upload = Upload(None)
    async for chunk in chunks:
        upload.append_chunk(chunk)
        if upload.is_unknown_format:
            break
    if not upload.data:
        raise HTTPException(400, "The request body is empty, expected an image.")
    if not decode.has_signature(upload.data):
        raise HTTPException(
            415,
            f"The request body is not an image in a known format: {', '.join(decode.FORMATS)}. "
            "Send an image's bytes, or multipart/form-data.",
        )
    return upload


class _FormReader:
    """Collects a multipart body. A part is an image if it has a file name or is named `images`."""

    def __init__(self, max_image_count: int) -> None:
        self._max_image_count = max_image_count
        self._uploads: list[Upload] = []
        self._fields: dict[str, bytearray] = {}
        self._headers: list[tuple[bytearray, bytearray]] = []  # of the current part
        self._field_name: str | None = None  # None if the current part is an image
        self._is_complete = False

    async def read_parts(
        self, chunks: AsyncIterator[bytes], boundary: bytes
    ) -> tuple[list[Upload], dict[str, str]]:
        if not boundary:
            raise HTTPException(400, "The Content-Type multipart/form-data has no boundary.")
        try:
            parser = MultipartParser(
                boundary,
                {
                    "on_part_begin": self._headers.clear,
                    "on_header_begin": lambda: self._headers.append((bytearray(), bytearray())),
                    "on_header_field": lambda data, i, j: self._headers[-1][0].extend(data[i:j]),
                    "on_header_value": lambda data, i, j: self._headers[-1][1].extend(data[i:j]),
                    "on_headers_finished": self._start_part,
                    "on_part_data": lambda data, i, j: self._append_chunk(data[i:j]),
                    "on_end": self._mark_complete,
                },
            )
            async for chunk in chunks:
                parser.write(chunk)
        except FormParserError as error:
            raise HTTPException(400, f"The multipart body is malformed: {error}.") from None
        if not self._is_complete:
            raise HTTPException(400, "The multipart body is truncated: it has no final boundary.")
        if not self._uploads:
            raise HTTPException(400, f"The form has no file. Send each image as `{IMAGES_FIELD}`.")
        fields = {name: value.decode(errors="replace") for name, value in self._fields.items()}
        return self._uploads, fields

    def _start_part(self) -> None:
        headers = {bytes(name.lower()): bytes(value) for name, value in self._headers}
        _, parameters = parse_options_header(headers.get(b"content-disposition"))
        name, file_name = (
            parameters[key].decode(errors="replace") if key in parameters else None
            for key in (b"name", b"filename")
        )
        # Some clients give every part a file name, so an option's name takes precedence.
        if name is not None and name in PredictOptions.model_fields:
            if name in self._fields:
                raise HTTPException(422, f"The form field {name} is repeated.")
            self._field_name, self._fields[name] = name, bytearray()
        elif file_name is None and name != IMAGES_FIELD:
            raise HTTPException(
                422,
                f"The form field {name!r} is neither a file nor one of "
                f"{', '.join(PredictOptions.model_fields)}.",
            )
        elif len(self._uploads) == self._max_image_count:
            raise HTTPException(413, f"The request has more than {self._max_image_count} images.")
        else:
            self._field_name = None
            self._uploads.append(Upload(file_name))

    def _append_chunk(self, chunk: bytes) -> None:
        if self._field_name is None:
            self._uploads[-1].append_chunk(chunk)
        elif len(self._fields[self._field_name]) + len(chunk) > MAX_FIELD_BYTES:
            raise HTTPException(
                413, f"The form field {self._field_name} is larger than {MAX_FIELD_BYTES} bytes."
            )
        else:
            self._fields[self._field_name] += chunk

    def _mark_complete(self) -> None:
        self._is_complete = True
