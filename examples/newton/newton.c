/* Finds the joint angles that bring a learned arm's hand to a target, by Newton's method. arm.c and arm.h come from
 *
 *     tenon-opt arm.onnx --size batch=1 --derive jacobian:x --derive hessian:x --emit-c arm.c
 */
#include <math.h>
#include <stdio.h>

#include "arm.h"

static arm_workspace workspace;

int main(void) {
  const float target[2] = {0.2f, 1.7f};
  float x[2] = {0.8f, 1.3f};

  for (int step = 0; step < 20; ++step) {
    float hand[2], jacobian[2 * 2], hessians[2 * 2 * 2];
    if (arm(x, hand, jacobian, hessians, &workspace) != 0) return 1;
    const float error[2] = {hand[0] - target[0], hand[1] - target[1]};
    const float distance = hypotf(error[0], error[1]);
    printf("step %d: angles %.4f %.4f, distance %.1e\n", step, x[0], x[1], distance);
    if (distance < 1e-5f) return 0;

    /* Half the squared distance has the gradient J'e, and the Hessian J'J plus the sum of e[k] H[k]. */
    float g[2] = {0}, h[2][2] = {{0}};
    for (int k = 0; k < 2; ++k) {
      for (int i = 0; i < 2; ++i) {
        g[i] += jacobian[2 * k + i] * error[k];
        for (int j = 0; j < 2; ++j)
          h[i][j] += jacobian[2 * k + i] * jacobian[2 * k + j] + error[k] * hessians[4 * k + 2 * i + j];
      }
    }
    const float determinant = h[0][0] * h[1][1] - h[0][1] * h[1][0];
    x[0] -= (h[1][1] * g[0] - h[0][1] * g[1]) / determinant;
    x[1] -= (h[0][0] * g[1] - h[1][0] * g[0]) / determinant;
  }
  fputs("newton: the hand did not reach the target\n", stderr);
  return 1;
}
