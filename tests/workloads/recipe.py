"""ExecuTorch's recipe API, which makes every call itself."""

import torch
from executorch.backends.xnnpack.recipes.xnnpack_recipe_types import XNNPackRecipeType
from executorch.export import ExportRecipe, export
from torch import nn

torch.manual_seed(0)
model = nn.Sequential(nn.Conv2d(3, 8, 3), nn.ReLU(), nn.Conv2d(8, 4, 1)).eval()
examples = [(torch.randn(1, 3, 16, 16),) for _ in range(4)]
recipe = ExportRecipe.get_recipe(XNNPackRecipeType.PT2E_INT8_STATIC_PER_CHANNEL)
export(model, examples, recipe).run_method("forward", examples[0])
