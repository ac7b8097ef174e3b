"""Lower the model with one of ExecuTorch's own recipes for XNNPACK.

It also saves the inputs and outputs that judge both.
"""

import sys
from pathlib import Path

import torch
from executorch.backends.xnnpack.recipes import XNNPackRecipeType
from executorch.export import ExportRecipe, export
from models import MODELS, SEEN

model, inputs = MODELS[sys.argv[1]]()
with torch.no_grad():
    torch.save([(x, model(x)) for x in inputs[SEEN:]], "unseen.pt")
recipe = ExportRecipe.get_recipe(XNNPackRecipeType[sys.argv[2]])
session = export(model, [(x,) for x in inputs[:SEEN]], recipe)
Path("standard.pte").write_bytes(session.get_pte_buffer())
