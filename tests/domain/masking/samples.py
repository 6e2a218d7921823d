"""Reads the sample files, which have one sample per line. § stands for a secret, and ⏎ for a line break."""

from pathlib import Path

SECRET = "Zq8vT3xLw9Kd"


def read_samples(file_name):
    lines = Path(__file__).with_name(file_name).read_text().splitlines()
    return [line.replace("§", SECRET).replace("⏎", "\n") for line in lines]
