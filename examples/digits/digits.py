"""Train a small network on handwritten digits, and get its accuracy on an Ethos-U55.

    pip install -r examples/digits/requirements.txt
    python examples/digits/digits.py

The data are scikit-learn's copy of "Optical Recognition of Handwritten Digits", by E. Alpaydin and
C. Kaynak (UCI Machine Learning Repository, 1998): 1,797 pictures of 8 by 8 pixels.
"""

import argparse

import torch
from sklearn.datasets import load_digits
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import oprig

HELD_OUT = 360


def load():
    """Gives the pictures to train on, and those that are held out, each with their classes."""
    digits = load_digits()
    pictures = torch.tensor(digits.images, dtype=torch.float32).unsqueeze(1) / 16
    classes = torch.tensor(digits.target)
    order = torch.randperm(len(classes), generator=torch.Generator().manual_seed(0))
    return [TensorDataset(pictures[i], classes[i]) for i in (order[HELD_OUT:], order[:HELD_OUT])]


def train(data):
    torch.manual_seed(0)
    torch.set_num_threads(1)  # More only get in each other's way in a network this small.
    model = nn.Sequential(
        nn.Conv2d(1, 16, 3, padding=1),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Flatten(),
        nn.Linear(16 * 4 * 4, 10),
    )
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    for _ in range(10):
        for pictures, classes in DataLoader(data, batch_size=64, shuffle=True):
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(pictures), classes).backward()
            optimizer.step()
    return model.eval()


def main(argv=None):
    parser = argparse.ArgumentParser(description="A network's accuracy on an Ethos-U55.")
    parser.add_argument("--samples", type=int, default=HELD_OUT, help="how many pictures to check")
    count = parser.parse_args(argv).samples
    training, held_out = load()

    result = oprig.check(
        train(training),
        samples=DataLoader(TensorDataset(*held_out[:count]), batch_size=64),
        quantize={"calibration": training.tensors[0][:100]},
        target="ethos-u55",
        expect={"min_accuracy": 0.9, "max_accuracy_drop": 0.03},
    )

    accuracy = result.samples.accuracy
    print(f"{result.verdict}: {result.samples.count} samples, executed {result.executed}")
    print(f"float      {accuracy.float:.2%}")
    print(f"quantized  {accuracy.quantized:.2%}")
    print(f"device     {accuracy.device:.2%}")
    return result


if __name__ == "__main__":
    main()
