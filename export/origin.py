"""What an export says of where its model comes from."""

from urma.adapt.models.model import load_model
from urma.runs.folder import Run
from urma.runs.lineage import first_source
from urma.runtime.info import CAMERA
from urma.system.files import sha256


def kind_of(run: Run) -> str:
    """source, adapted or student. A run that kept the model that it was given has adapted nothing."""
    if run.product != "adapted" or (run.record.get("verdict") or {}).get("outcome") != "source":
        return run.product
    if (first := first_source(run)) is None:
        return "source"
    now, then = (load_model(path).network.state_dict() for path in (run, first.model_file))
    same = now.keys() == then.keys() and all(now[key].equal(then[key]) for key in now)
    return "source" if same else "adapted"  # by the run that this one went on from


def origin_of(run: Run, network: str) -> dict[str, object]:
    """It holds no path and no date, so equal exports have equal bytes."""
    return {
        "network": network,
        "city": ", ".join(run.cities) or None,
        "method": run.record.get("method"),
        "weights_sha256": sha256(run.product_weights),
        **({CAMERA: run.record[CAMERA]} if CAMERA in run.record else {}),
    }
