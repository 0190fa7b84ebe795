import gc
import tracemalloc

import pytest
import torch

from support import tiny
from support.crops import CPU
from urma.adapt import adapt
from urma.adapt.commands import teaching
from urma.adapt.compute import devices
from urma.adapt.data.store import TensorStore


def test_rows_come_back_alike_from_memory_and_from_the_file_which_has_no_name(tmp_path, monkeypatch):
    monkeypatch.setattr(devices, "_HOST_STORE", 100)
    rows = {7: torch.rand(2, 3, 4), 3: torch.rand(2, 4, 3).mT, 5: torch.arange(10).byte()}
    store = TensorStore(CPU, tmp_path)
    for number, row in rows.items():
        store.add(number, row)
    store[3].zero_()
    torch.testing.assert_close(dict(store), rows, rtol=0, atol=0)
    assert store.batch([3, 7]).equal(torch.stack([rows[3], rows[7]]))
    assert list(tmp_path.iterdir()) == []


def test_what_overflows_is_not_held(tmp_path, monkeypatch):
    monkeypatch.setattr(devices, "_HOST_STORE", 0)
    store = TensorStore(CPU, tmp_path)
    tracemalloc.start()
    for number in range(50):
        store.add(number, torch.full((100_000,), number, dtype=torch.uint8))
    assert [int(store[number][-1]) for number in store] == [*range(50)]
    gc.collect()
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert held < 200_000
    assert not any(isinstance(row, torch.Tensor) for row in store._rows.values())


def test_a_run_is_the_same_with_its_frames_memory_mapped(run_plus, reference, monkeypatch):
    options = {"reference": reference, "guard": False, "checks": 1}
    in_memory = run_plus("memory", **options)
    monkeypatch.setattr(devices, "_HOST_STORE", 10_000)
    mapped = run_plus("mapped", **options)
    assert mapped.adapted_weights.read_bytes() == in_memory.adapted_weights.read_bytes()
    assert mapped.record["verdict"] == in_memory.record["verdict"]


def test_of_a_large_set_a_run_holds_only_what_it_can_use_even_when_resumed(run_plus, tmp_path, monkeypatch):
    held, plan = [], teaching.Plan

    def stop(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(teaching, "_FEWEST_HELD", 0)
    monkeypatch.setattr(
        teaching, "Plan", lambda **given: held.append(given["frames"].numbers) or plan(**given)
    )
    images = tiny.write_city(tmp_path, "large", train=112, test=0, size=(32, 32), labels=False)
    with pytest.raises(KeyboardInterrupt):
        run_plus(images=images, checks=1, watcher=stop)
    monkeypatch.setattr(teaching, "_FEWEST_HELD", 2000)
    assert adapt(out=tmp_path / "run", resume=True).record["frames"] == 112
    assert held == [[*range(1, 112, 2)]] * 2
