"""A classifier's report: its scores by class, what it confuses, and the mistakes that it is surest of."""

from pathlib import Path

from PIL import Image

from darknet_py.data.dataset import Split
from darknet_py.errors import log
from darknet_py.inference.drawing import displayed
from darknet_py.inference.metrics.accuracy import Accuracy, Answer, accuracy, answer_split
from darknet_py.inference.metrics.classes import class_keys
from darknet_py.inference.report.charts import confusion_chart
from darknet_py.inference.report.tables import class_scores, confusion_records, image_name, write_report
from darknet_py.inference.sheets import Tile, resized, sheet
from darknet_py.network import Network

WORST = 24  # images
COLUMNS = 6
SIDE = 200  # pixels


def _tile(split: Split, answer: Answer, keys: dict[int, str]) -> Tile:
    caption = [
        f"{Path(image_name(split, answer.image)).name}, score {answer.score:.2f}",
        f"true: {keys[answer.truth]}",
        f"predicted: {keys[answer.best[0]]}",
    ]
    return Tile(resized(displayed(split.picture(answer.image)), SIDE), caption)


def report_classifier(net: Network, split: Split, names: list[str], folder: Path) -> Accuracy:
    answers = answer_split(net, split)
    scores = accuracy(answers)
    by_class = class_scores(scores.confusion)
    keys = class_keys(by_class, names)
    mistakes = [answer for answer in answers if answer.best[0] != answer.truth]
    worst = sorted(mistakes, key=lambda answer: -answer.score)[:WORST]
    record = {
        "images": scores.images,
        "top1": scores.top1,
        "top5": scores.top5,
        "classes": [{"class": keys[number], **row._asdict()} for number, row in by_class.items()],
        "confusion": confusion_records(scores.confusion, keys),
        "worst": [
            {"file": image_name(split, a.image), "truth": keys[a.truth], "answer": keys[a.best[0]], "score": a.score}
            for a in worst
        ],
    }
    title = f"{scores.images} images, top-1 {scores.top1:.1%}"
    pictures: dict[str, bytes | Image.Image] = {}
    pictures["confusion.png"] = confusion_chart(scores.confusion, keys, title, with_nothing=False)
    if worst:
        pictures["worst.jpg"] = sheet([_tile(split, answer, keys) for answer in worst], min(COLUMNS, len(worst)))
    write_report(folder, record, pictures)
    log.info("The report is in %s.", folder)
    return scores
