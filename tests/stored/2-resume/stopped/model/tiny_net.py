
from torch import nn
from torch.nn import functional as F


class Tiny(nn.Module):
    def __init__(self, classes=3):
        super().__init__()
        self.backbone = nn.Sequential(
            nn.Conv2d(3, 8, 3, 2, 1, bias=False), nn.BatchNorm2d(8), nn.ReLU(),
            nn.Conv2d(8, 16, 3, 2, 1, bias=False), nn.BatchNorm2d(16), nn.ReLU(),
        )
        self.head = nn.Conv2d(16, classes, 3, 1, 1)

    def forward(self, image):
        logits = self.head(self.backbone(image))
        return F.interpolate(logits, image.shape[-2:], mode="bilinear", align_corners=False)
