"""Models of the operators that end a detector."""

from typing import Any

import numpy as np
from flatbuffers import flexbuffers

from tflite.build import STEPS, Graph, Tensor
from tflite.cases import CODINGS, case

BOXES, CLASSES, MOST = 60, 4, 12


def post_process(g: Graph, inputs: list[Tensor], **options: Any) -> list[Tensor]:
    options = {
        "max_detections": MOST,
        "max_classes_per_detection": 1,
        "num_classes": CLASSES,
        "nms_score_threshold": 0.5,
        "nms_iou_threshold": 0.3,
        "y_scale": 10.0,
        "x_scale": 8,
        "h_scale": 5.0,
        "w_scale": 4.0,
    } | options
    results = [g.tensor([]) for _ in range(4)]
    operator = g.ops("TFLite_Detection_PostProcess", inputs, results)
    operator.customOptions = np.frombuffer(flexbuffers.Dumps(options), "u1")

    # LiteRT leaves some spare places unwritten, so those are masked.
    per_box, count = options["max_classes_per_detection"], results[3]
    owners, columns = np.divmod(np.arange(MOST * per_box), per_box)
    owners[columns >= CLASSES] = MOST
    if options.get("use_regular_nms"):
        owners = np.where(np.arange(MOST * per_box) < MOST, -1, MOST)

    def masked(result: Tensor, owners: Any) -> Tensor:
        is_written = g.op("LESS", [g.constant(owners, "f4"), count], "b1")
        return g.op("SELECT_V2", [is_written, result, g.constant(0, "f4")], "f4")

    return [
        masked(results[0], owners[:, None]),
        *(masked(it, owners) for it in results[1:3]),
        count,
    ]


def anchors(g: Graph) -> Any:
    return np.hstack(
        [g.random.uniform(0.2, 0.8, [BOXES, 2]), g.random.uniform(0.2, 0.5, [BOXES, 2])]
    )


FORMS: tuple[dict[str, Any], ...] = (
    {},
    {"use_regular_nms": False, "detections_per_class": 1, "max_classes_per_detection": 3},
    {"max_classes_per_detection": 6},
    {"use_regular_nms": True},
    {"use_regular_nms": 1, "detections_per_class": 2, "max_classes_per_detection": 2},
)


@case(form=FORMS, least=(0.0, 0.97, 2.0), background=(0, 1))
def detector(g: Graph, form: dict[str, Any], least: float, background: int) -> list[Tensor]:
    codes = g.input([1, BOXES, 4 + 2 * background])
    scores = g.given(g.noise([STEPS, 1, BOXES, CLASSES + background], "f4", 0, 1))
    inputs = [codes, scores, g.constant(anchors(g), "f4")]
    return post_process(g, inputs, nms_score_threshold=least, **form)


@case(is_regular=(False, True), least=(0.0, 0.875))
def detector_on_bytes(g: Graph, is_regular: bool, least: float) -> list[Tensor]:
    """Many scores are equal to each other, and to the threshold."""
    scores = g.given(g.random.integers(0, 8, [STEPS, 1, BOXES, CLASSES + 1], "u1"), (0.125, 0))
    codes = g.input([1, BOXES, 4], "u1", CODINGS["u1"])
    inputs = [codes, scores, g.constant(200 * anchors(g), "u1", (0.005, 0))]
    return post_process(g, inputs, use_regular_nms=is_regular, nms_score_threshold=least)


@case(
    sigma=(None, 0.0, 0.25),
    limits=((9, 0.5, 0.2), (70, 0.25, -np.inf), (9, 0.0, 0.0), (40, 1.0, 0.6), (9, 0.5, 3.0)),
    is_given=(False, True),
)
def suppression(g: Graph, sigma: float | None, limits: Any, is_given: bool) -> list[Tensor]:
    """The corners are in either order, and on a grid, so that some overlaps equal a threshold."""
    corners = g.random.integers(0, 4, [STEPS, 40, 2])
    boxes = np.concatenate([corners, corners + g.random.choice([-2, 1, 2, 4], corners.shape)], 2)
    inputs = [g.given(boxes.astype("f4")), g.given(g.noise([STEPS, 40], "f4", -0.3, 1))]
    for value, dtype in zip((*limits, sigma), ("i4", "f4", "f4", "f4"), strict=True):
        if value is not None:
            number = np.array(value, dtype)
            inputs.append(g.given(number[None]) if is_given else g.constant(number, dtype))
    results = [g.tensor([], it) for it in (("i4", "i4") if sigma is None else ("i4", "f4", "i4"))]
    g.ops(f"NON_MAX_SUPPRESSION_V{4 if sigma is None else 5}", inputs, results)
    return results
