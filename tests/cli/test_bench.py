import pytest

from tests.support.command_line import run


def test_bench_reports_the_workload_that_was_asked_for_and_cleans_up(tmp_path):
    options = (
        "--record-size 1KiB --batch-size 10 --no-sync --codec lz4 --partitions 3 --processes 2"
    )
    result = run("bench", tmp_path, *options.split(), "--max-size", "1MB", "--json").json()
    write, latency = result["write"], result["write"]["latency_ms"]
    asked = {"codec": "lz4", "fsync": False, "record_bytes": 1024, "batch_records": 10}
    assert result["workload"].items() >= {**asked, "max_bytes": 10**6, "partition_count": 3}.items()
    assert write["records_per_second"] == pytest.approx(write["records"] / write["seconds"])
    assert 0 < write["records"] == result["read"]["records"] <= 10**6 // 1024
    assert write["mb_per_second"] == pytest.approx(write["records"] * 1024e-6 / write["seconds"])
    assert 0 < latency["p50"] <= latency["p99"] <= latency["p99_9"]
    assert list(tmp_path.iterdir()) == []


def test_the_last_of_sync_and_no_sync_holds(tmp_path):
    result = run("bench", tmp_path, "--no-sync", "--sync", "--max-size", "1KB", "--json").json()
    assert result["workload"]["fsync"] is True


def test_the_table_names_the_codec_and_the_percentiles(tmp_path):
    shown = run("bench", tmp_path, "--max-size", "1KB").out
    assert all(part in shown for part in ("no codec", "p50 ms", "p99 ms", "p99.9 ms"))


def test_a_full_disk_ends_the_bench_with_a_message(small_disk):
    disk = small_disk(8)
    result = run("bench", disk, "--record-size", "1MiB", "--seconds", 600, status=3)
    assert "No space left" in result.err
    assert not list(disk.glob("pylog*"))
