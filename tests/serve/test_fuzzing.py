"""The fuzzer's target without the fuzzer, so that it also runs where there is no clang."""

import random

import pytest

from tools.fuzz import requests, samples


@pytest.mark.slow
def test_every_version_of_every_request_is_answered_and_so_are_their_mutations(tmp_path):
    chance = random.Random(1)
    with samples.standing_still():
        target, seeds = requests.Target(tmp_path), list(requests.seeds())
        for _ in range(10):
            frames = []
            for seed in chance.sample(seeds, 40):
                for frame in map(bytearray, seed.split(samples.SEPARATOR)):
                    frame[chance.randrange(4, len(frame))] = chance.choice([0, 1, 127, 128, 255])
                    frames.append(bytes(frame))
            target.run(samples.SEPARATOR.join(frames))
            assert 0 < target.refused < len(frames)
        target.run(samples.SEPARATOR.join(seeds))
        assert target.refused == 0
