"""Settings and error messages of the Hugging Face Hub client."""

import os

from huggingface_hub import constants, errors

# In seconds. poll() takes milliseconds as a C int, which overflows at 25 days.
MAX_TIMEOUT = 86_400
TIMEOUT_VARIABLES = ("HF_HUB_ETAG_TIMEOUT", "HF_HUB_DOWNLOAD_TIMEOUT")
LOGIN_HINT = "run `hf auth login` or set HF_TOKEN"
ERROR_REASONS = {  # subclasses first
    errors.GatedRepoError: f"it is gated: accept its terms on its Hub page, then {LOGIN_HINT}",
    errors.RepositoryNotFoundError: f"repository not found; if it is private, {LOGIN_HINT}",
    errors.RevisionNotFoundError: "revision {revision} not found",
    errors.DisabledRepoError: "the repository is disabled",
    errors.OfflineModeIsEnabled: "files are missing from the cache, and HF_HUB_OFFLINE is set",
}
STATUS_REASONS = {  # for mirrors, which send no X-Error-Code header
    401: f"401: repository not found, or the token is invalid; if it is private, {LOGIN_HINT}",
    404: "404: the repository, its revision {revision} or one of its files was not found",
}


def configure_hub_client() -> None:
    """Disable telemetry, and cap the timeouts of this process and its children at MAX_TIMEOUT.

    The client reads its environment variables only on import, so its constants are set directly.
    """
    constants.HF_HUB_DISABLE_TELEMETRY = True
    for name in TIMEOUT_VARIABLES:
        if getattr(constants, name) > MAX_TIMEOUT:
            setattr(constants, name, MAX_TIMEOUT)
            os.environ[name] = str(MAX_TIMEOUT)


def describe_hub_error(error: BaseException, revision: str) -> str:
    """Return the root cause on one line. The client wraps most causes in a cache miss."""
    for error_type, reason in ERROR_REASONS.items():
        if isinstance(error, error_type):
            return reason.format(revision=revision)
    if isinstance(error, errors.HfHubHTTPError) and error.response.status_code in STATUS_REASONS:
        return STATUS_REASONS[error.response.status_code].format(revision=revision)
    if isinstance(error, errors.LocalEntryNotFoundError) and error.__cause__:
        return describe_hub_error(error.__cause__, revision)
    summary = str(error).strip().partition("\n")[0].partition(" (Request ID")[0].rstrip(".")
    server_message = " ".join((getattr(error, "server_message", None) or "").split()).rstrip(".")
    if server_message not in summary:
        summary += f": {server_message}"
    return summary or type(error).__name__
