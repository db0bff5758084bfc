import h5py
import numpy as np
import pytest

from sparring.data.chunks import pack

SHARES = (0, 0.002, 0.05, 0.3, 1)  # of the bytes, that are not zero


@pytest.mark.parametrize("compress", [True, False])
@pytest.mark.parametrize("width", [1, 7, 10, 1440, 8192, 8196])
def test_h5py_reads_back_what_is_packed(tmp_path, width, compress):
    rng = np.random.default_rng(width)
    noise = rng.integers(256, size=(256, width), dtype=np.uint8)
    chunks = [np.full_like(noise, 255), *(noise * (rng.random(noise.shape) < p) for p in SHARES)]
    with h5py.File(tmp_path / "a.h5", "w") as file:
        options = {"compression": "lzf" if compress else None, "fletcher32": True}
        array = file.create_dataset(
            "a", (256 * len(chunks), width), "u1", chunks=noise.shape, **options
        )
        for number, chunk in enumerate(chunks):
            packed, skipped = pack(chunk, compress)
            assert len(packed) <= chunk.nbytes + 4
            array.id.write_direct_chunk((256 * number, 0), packed, skipped)
    with h5py.File(tmp_path / "a.h5") as file:
        assert np.array_equal(file["a"], np.concatenate(chunks))
    assert len(pack(np.zeros_like(noise), True)[0]) < noise.nbytes / 10
