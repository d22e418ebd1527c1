// The names that the manual's fragments use without making them.
#pragma once

#include <tenon/mpi.hpp>
#include <tenon/tenon.hpp>

#include <cmath>
#include <csignal>
#include <iostream>

using namespace tenon;

// NOLINTBEGIN(bugprone-throwing-static-initialization)
inline Var x, y, w, rate, loss;
inline Vars inputs, outputs, weights;
inline Tensor batch, data, images, labels;
inline Tensors gradient;
inline Updates updates;
inline Rule leaky, early;
inline Function step;
inline distributed::Group world;
inline std::function<Var(const Var&, const nn::Mode&)> model;
// NOLINTEND(bugprone-throwing-static-initialization)
