"""Writes `tensorflow_written/`. Run it with tensorflow, tensorflow-datasets and pillow."""

import shutil
import tempfile
from pathlib import Path

import numpy as np

FOLDER = Path(__file__).with_name("tensorflow_written")


def steps(number):
    rng, count = np.random.default_rng(number), 2 + number
    last = np.arange(count) == count - 1
    return {
        "observation": {
            "image": rng.integers(0, 256, (count, 4, 5, 3), np.uint8),
            "state": rng.normal(size=(count, 3)).astype(np.float32),
            "packed": np.c_[rng.normal(size=count), np.zeros(count)],
            "instruction": ["go"] * count,
        },
        "action": rng.normal(size=(count, 2)).astype(np.float32),
        "reward": (rng.normal(size=count) * ~last).astype(np.float32),
        "is_first": np.arange(count) == 0,
        "is_last": last,
        "is_terminal": last & (number == 1),
    }


def main():
    import tensorflow as tf
    import tensorflow_datasets as tfds

    tensor = tfds.features.Tensor
    seen = {
        "image": tfds.features.Image(shape=(4, 5, 3), encoding_format="png"),
        "state": tensor(shape=(3,), dtype=np.float32),
        "packed": tensor(shape=(2,), dtype=np.float64, encoding="bytes"),
        "instruction": tfds.features.Text(),
    }
    step = {"observation": seen, "action": tensor(shape=(2,), dtype=np.float32)}
    step |= {"reward": np.float32} | dict.fromkeys(("is_first", "is_last", "is_terminal"), np.bool_)
    features = tfds.features.FeaturesDict({"steps": tfds.features.Dataset(step)})
    with tempfile.TemporaryDirectory() as scratch:
        for shard, numbers in enumerate([(0, 1), (2,)]):
            with tf.io.TFRecordWriter(f"{scratch}/toy-train.tfrecord-0000{shard}-of-00002") as file:
                for number in numbers:
                    file.write(features.serialize_example({"steps": steps(number)}))
        split = tfds.core.SplitInfo(name="train", shard_lengths=[2, 1], num_bytes=0)
        tfds.folder_dataset.write_metadata(
            data_dir=scratch,
            features=features,
            split_infos=[split],
            version="1.0.0",
            check_data=True,
        )
        shutil.copytree(scratch, FOLDER, dirs_exist_ok=True)


if __name__ == "__main__":
    main()
