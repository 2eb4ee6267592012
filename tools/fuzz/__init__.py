"""Fuzz the parsers with libFuzzer, under ASan and UBSan: `python -m tools.fuzz --help`."""
