"""Models as users write them, on the default task's images; and a short CIFAR-10."""

from torch import nn
from torch.nn import functional

from fl_ris.tasks.images import Cifar10, Mnist5k


class ResidualNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Conv2d(1, 12, 3, stride=2, padding=1)
        self.norm = nn.BatchNorm2d(12)
        self.block = nn.Conv2d(12, 12, 3, padding=1)
        self.head = nn.Linear(12 * 7 * 7, 10)

    def forward(self, x):
        x = functional.relu(self.norm(self.stem(x)))
        x = functional.avg_pool2d(x + functional.gelu(self.block(x)), 2)
        return self.head(x.view(x.size(0), -1))


class RowReader(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm, self.head = nn.LSTM(28, 64, batch_first=True), nn.Linear(64, 10)

    def forward(self, images):
        return self.head(self.lstm(images[:, 0])[0][:, -1])


class Residual(Mnist5k):
    def model(self):
        return ResidualNet()


class SmallCnn(Mnist5k):
    def model(self):
        return nn.Sequential(
            *(nn.Conv2d(1, 16, 3, padding=1), nn.BatchNorm2d(16), nn.ReLU(), nn.MaxPool2d(2)),
            *(nn.Conv2d(16, 32, 3, padding=1), nn.BatchNorm2d(32), nn.ReLU(), nn.MaxPool2d(2)),
            *(nn.Flatten(), nn.Dropout(0.25), nn.Linear(32 * 7 * 7, 10)),
        )


class RegularisedMlp(Mnist5k):
    def model(self):
        return nn.Sequential(
            *(nn.Flatten(), nn.Linear(784, 128), nn.BatchNorm1d(128), nn.ReLU(), nn.Dropout(0.2)),
            *(nn.Linear(128, 64), nn.ReLU(), nn.Linear(64, 10)),
        )


class Transformer(Mnist5k):
    """Each row of pixels is a token. It has torch's default dropout."""

    def model(self):
        layer = nn.TransformerEncoderLayer(64, 4, 128, batch_first=True)
        return nn.Sequential(
            *(nn.Flatten(1, 2), nn.Linear(28, 64), nn.TransformerEncoder(layer, 2)),
            *(nn.Flatten(), nn.Linear(28 * 64, 10)),
        )


class Lstm(Mnist5k):
    def model(self):
        return RowReader()


class FewImages(Cifar10):
    def data(self, data_dir):
        train, test = super().data(data_dir)
        return (train[0][:2000].copy(), train[1][:2000]), (test[0][:50].copy(), test[1][:50])
