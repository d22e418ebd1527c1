// All of Tenon. Where nothing is said, an op means what its NumPy namesake means; nn follows PyTorch.
#pragma once

#include <tenon/autodiff.hpp>
#include <tenon/batches.hpp>
#include <tenon/c.hpp>
#include <tenon/checkpoint.hpp>
#include <tenon/control.hpp>
#include <tenon/curvature.hpp>
#include <tenon/debug.hpp>
#include <tenon/distributions.hpp>
#include <tenon/error.hpp>
#include <tenon/function.hpp>
#include <tenon/graph.hpp>
#include <tenon/io.hpp>
#include <tenon/layers.hpp>
#include <tenon/linalg.hpp>
#include <tenon/nn.hpp>
#include <tenon/onnx.hpp>
#include <tenon/ops.hpp>
#include <tenon/plot.hpp>
#include <tenon/primitive.hpp>
#include <tenon/random.hpp>
#include <tenon/rewrite.hpp>
#include <tenon/store.hpp>
#include <tenon/train.hpp>
#include <tenon/trainer.hpp>
