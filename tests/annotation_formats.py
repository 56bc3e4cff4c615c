"""A COCO file's boxes written in every other format, by each one's own conventions."""

import json
import shutil


def images_of(coco):
    """Each image, with its `boxes` as a class's name and corners."""
    content = json.loads(coco.read_text())
    names = {one["id"]: one["name"] for one in content["categories"]}
    for image in content["images"]:
        own = [one for one in content["annotations"] if one["image_id"] == image["id"]]
        image["boxes"] = [
            (names[one["category_id"]], x, y, x + w, y + h)
            for one in own
            for x, y, w, h in [one["bbox"]]
        ]
    return content["images"], list(names.values())


def put(path, *lines):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(f"{line}\n" for line in lines))
    return path


def xml(image, first_pixel, marks=""):
    objects = "".join(
        f"<object><name>{name}</name><part><name>head</name><bndbox><xmin>1</xmin></bndbox></part>"
        f"<bndbox><ymax>{y2}</ymax><xmax>{x2}</xmax><xmin>{x1 + first_pixel}</xmin>"
        f"<ymin>{y1 + first_pixel}</ymin></bndbox></object>"
        for name, x1, y1, x2, y2 in image["boxes"]
    )
    size = f"<size><width>{image['width']}</width><height>{image['height']}</height></size>"
    return f"<annotation><filename>stale.jpg</filename>{marks}{size}{objects}</annotation>"


def voc(folder, images, names):
    for image in images:
        put(folder / f"Annotations/{image['id']}.xml", xml(image, 1))
    return folder


def labelimg(folder, images, names):
    for image in images:
        put(folder / f"{image['id']}.xml", xml(image, 0, "<path>C:\\a.jpg</path>"))
    return folder


def shares(image):
    width, height = image["width"], image["height"]
    for name, x1, y1, x2, y2 in image["boxes"]:
        yield name, x1 / width, y1 / height, x2 / width, y2 / height


def yolo_rows(image, names):
    """Every other one is a polygon."""
    for row, (name, x1, y1, x2, y2) in enumerate(shares(image)):
        middle = (x1 + x2) / 2, (y1 + y2) / 2
        numbers = [x1, y1, x2, y1, middle[0], y2] if row % 2 else [*middle, x2 - x1, y2 - y1]
        yield " ".join(map(str, [names.index(name), *numbers]))


def yolo(folder, images, names):
    for image in images:
        put(folder / f"labels/{image['id']}.txt", *yolo_rows(image, names))
    put(folder / "labels/classes.txt", *names)
    return folder


def yolo_splits(folder, coco, held_out):
    """As Roboflow exports it, with the pictures inside."""
    for split, file in {"train": coco, "valid": held_out}.items():
        images, names = images_of(file)
        shutil.copytree(file.with_name("images"), folder / split / "images")
        for image in (one for one in images if one["boxes"]):
            put(folder / f"{split}/labels/{image['id']}.txt", *yolo_rows(image, names))
    paths = "train: ../train/images", "val: ../valid/images", "test: ../test/images"
    put(folder / "README.roboflow.txt", "Exported")
    return put(folder / "data.yaml", *paths, f"names: {names}", "download: |", "  import os")


def visual_genome(folder, images, names):
    objects = [
        {
            "image_id": image["id"],
            "objects": [
                {
                    "x": x1,
                    "y": y1,
                    "w": x2 - x1,
                    "h": y2 - y1,
                    "names": [f"{name.title()} ", "thing"],
                }
                for name, x1, y1, x2, y2 in image["boxes"]
            ],
        }
        for image in images
    ]
    put(folder / "image_data.json", json.dumps(images))
    return put(folder / "objects.json", json.dumps(objects))


def open_images(folder, images, names):
    put(
        folder / "class-descriptions-boxable.csv",
        *(f'/m/{at},"{one}"' for at, one in enumerate(names)),
    )
    rows = [
        f"{image['id']},xclick,/m/{names.index(name)},1,{x1},{x2},{y1},{y2},-1"
        for image in images
        for name, x1, y1, x2, y2 in shares(image)
    ]
    header = "ImageID,Source,LabelName,Confidence,XMin,XMax,YMin,YMax,IsGroupOf"
    return put(folder / "train-annotations-bbox.csv", header, *rows)


def _csv(header, row):
    def write(folder, images, names):
        rows = [row(image, *box) for image in images for box in image["boxes"]]
        lines = [",".join(map(str, one)) for one in rows]
        return put(folder / "boxes.csv", *filter(None, [header]), *lines)

    return write


def vcr(folder, images, names):
    for image in images:
        boxes = [[*corners, 0.9] for _, *corners in image["boxes"]]
        content = image | {"boxes": boxes, "names": [name for name, *_ in image["boxes"]]}
        put(folder / f"{image['id']}.json", json.dumps(content))
    return folder


def vinvl_labels(folder, images, names):
    rows = [[{"class": name, "rect": box} for name, *box in image["boxes"]] for image in images]
    put(folder / "a.hw.tsv", *(f"{one['id']}\t{one['height']} {one['width']}" for one in images))
    lines = (f"{image['id']}\t{json.dumps(row)}" for image, row in zip(images, rows, strict=True))
    return put(folder / "a.label.tsv", *lines)


WRITERS = {
    one.__name__: one
    for one in (voc, labelimg, yolo, visual_genome, open_images, vcr, vinvl_labels)
}
WRITERS["tensorflow_csv"] = _csv(
    "filename,width,height,class,xmin,ymin,xmax,ymax",
    lambda image, *box: [image["file_name"], image["width"], image["height"], *box],
)
WRITERS["sides_csv"] = _csv(
    "Height,Label,Y,X,Width,Image Path",
    lambda image, name, x1, y1, x2, y2: [y2 - y1, name, y1, x1, x2 - x1, image["file_name"]],
)
WRITERS["keras_csv"] = _csv(
    "", lambda image, name, *box: [f"/data/{image['file_name']}", *box, name]
)
