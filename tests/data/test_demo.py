from helpers import read_json, run_stages, write_params

from foodtail.data.readers import demo


def test_demo_is_long_tailed_with_two_domains_and_no_duplicates(tiny_siglip):
    write_params({"caption": {"model": None}, "model": {"encoder": str(tiny_siglip)}})
    run_stages("download", "split")
    summary = read_json("data/split_summary.json")
    assert (summary["classes"], summary["imbalance_ratio"], summary["web"]) == (12, 16, 24)
    assert summary["copies"] == summary["untested"] == []


def test_draw_image_is_deterministic():
    first, repeated, other = (demo.draw_image("pizza", "phone", n).tobytes() for n in (0, 0, 1))
    assert first == repeated != other
