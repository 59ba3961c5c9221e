"""Train a small detector, and score it on an Ethos-U55 with an evaluation loop of your own.

    python examples/detector/detector.py

Each picture is noise with one bright rectangle in it. The model gives a score and a box for each
cell of a 4 by 4 grid.
"""

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import oprig

SIDE, GRID = 32, 4


def pictures(count, seed):
    """Gives pictures, and their boxes as left, top, right and bottom, from 0 to 1."""
    generator = torch.Generator().manual_seed(seed)
    corners = torch.randint(0, SIDE - 14, (count, 2), generator=generator)
    boxes = torch.cat([corners, corners + torch.randint(8, 14, (count, 2), generator=generator)], 1)
    images = 0.3 * torch.rand(count, 1, SIDE, SIDE, generator=generator)
    for image, (left, top, right, bottom) in zip(images, boxes, strict=True):
        image[:, top:bottom, left:right] += 0.7
    return TensorDataset(images, boxes / SIDE)


class Detector(nn.Module):
    def __init__(self):
        super().__init__()
        layers = []
        for channels in (1, 16, 16):
            layers += [nn.Conv2d(channels, 16, 4, stride=2, padding=1), nn.ReLU()]
        self.backbone = nn.Sequential(*layers, nn.Conv2d(16, 16, 3, padding=1), nn.ReLU())
        # Scores and boxes have unlike ranges, so each gets an output, and a scale, of its own.
        self.scores, self.boxes = nn.Conv2d(16, 1, 1), nn.Conv2d(16, 4, 1)

    def forward(self, images):
        features = self.backbone(images)
        return {"scores": self.scores(features), "boxes": self.boxes(features)}


def boxes_at(found, cells):
    """A cell gives its box relative to its own corner."""
    corners = torch.stack([cells % GRID, cells // GRID], 1).repeat(1, 2) / GRID
    return found["boxes"].flatten(2)[torch.arange(len(cells)), :, cells] + corners


def train(data):
    torch.manual_seed(0)
    torch.set_num_threads(1)  # More only get in each other's way in a network this small.
    model = Detector()
    optimizer = torch.optim.Adam(model.parameters(), lr=0.005)
    for _ in range(8):
        for images, boxes in DataLoader(data, batch_size=32, shuffle=True):
            column, row = ((boxes[:, :2] + boxes[:, 2:]) / 2 * GRID).long().T
            found, cells = model(images), row * GRID + column
            loss = nn.functional.cross_entropy(found["scores"].flatten(1), cells)
            optimizer.zero_grad()
            (loss + 10 * nn.functional.l1_loss(boxes_at(found, cells), boxes)).backward()
            optimizer.step()
    return model.eval()


@torch.no_grad()
def recall(model, loader):
    """Gives the share of boxes that are found with an IoU of a half. It knows nothing of oprig."""
    model.eval()
    hits = []
    for images, boxes in loader:
        found = model(images)
        best = boxes_at(found, found["scores"].flatten(1).argmax(1))
        sides = torch.min(best[:, 2:], boxes[:, 2:]) - torch.max(best[:, :2], boxes[:, :2])
        both = sides.clamp(min=0).prod(1)
        areas = sum((one[:, 2:] - one[:, :2]).prod(1) for one in (best, boxes))
        hits.append(both / (areas - both) >= 0.5)
    return torch.cat(hits).float().mean().item()


def main():
    training, loader = pictures(1000, seed=0), DataLoader(pictures(200, seed=1), batch_size=64)
    model, images = train(training), training.tensors[0]

    device = oprig.compile(
        model, images[:1], target="ethos-u55", quantize={"calibration": images[1:101]}
    )

    scores = {"float": recall(model, loader), "device": recall(device, loader)}
    for name, score in scores.items():
        print(f"{name:7} {score:.1%}")
    return scores


if __name__ == "__main__":
    main()
