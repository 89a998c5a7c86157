// A two-phase aclnn call in C99: TransposeBatchMatMul on float16, checked against a float64 reference.
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "acl/acl.h"
#include "aclnnop/aclnn_transpose_batch_mat_mul.h"

enum { M = 32, B = 4, K = 64, N = 48 };

static aclFloat16 x1[M][B][K], x2[B][K][N], out[M][B][N];

static void check(int status) {
  if (status == ACL_SUCCESS) return;
  fprintf(stderr, "status %d: %s\n", status, aclGetRecentErrMsg());
  exit(EXIT_FAILURE);
}

static aclFloat16 next_value(void) {
  static unsigned state = 1;
  state = state * 1664525U + 1013904223U;
  return aclFloatToFloat16((float)(state >> 16) / 32768.0F - 1);
}

/// Copies a host array to the device and describes it.
static aclTensor* create_tensor(const void* host, int64_t d0, int64_t d1, int64_t d2, void** device) {
  const int64_t shape[] = {d0, d1, d2};
  const int64_t strides[] = {d1 * d2, d2, 1};
  const size_t bytes = (size_t)(d0 * d1 * d2) * sizeof(aclFloat16);
  check(aclrtMalloc(device, bytes, ACL_MEM_MALLOC_HUGE_FIRST));
  check(aclrtMemcpy(*device, bytes, host, bytes, ACL_MEMCPY_HOST_TO_DEVICE));
  return aclCreateTensor(shape, 3, ACL_FLOAT16, strides, 0, ACL_FORMAT_ND, shape, 3, *device);
}

static void multiply(aclrtStream stream) {
  void* device[3];
  aclTensor* tensors[] = {create_tensor(x1, M, B, K, &device[0]), create_tensor(x2, B, K, N, &device[1]),
                          create_tensor(out, M, B, N, &device[2])};
  aclIntArray* plain = aclCreateIntArray((const int64_t[]){0, 1, 2}, 3);
  aclIntArray* batch_second = aclCreateIntArray((const int64_t[]){1, 0, 2}, 3);

  uint64_t workspace_size = 0;
  aclOpExecutor* executor = NULL;
  check(aclnnTransposeBatchMatMulGetWorkspaceSize(tensors[0], tensors[1], NULL, NULL, batch_second, plain, batch_second,
                                                  0, 1, tensors[2], &workspace_size, &executor));
  void* workspace = NULL;
  if (workspace_size > 0) check(aclrtMalloc(&workspace, workspace_size, ACL_MEM_MALLOC_HUGE_FIRST));
  check(aclnnTransposeBatchMatMul(workspace, workspace_size, executor, stream));
  check(aclrtSynchronizeStream(stream));
  check(aclrtMemcpy(out, sizeof out, device[2], sizeof out, ACL_MEMCPY_DEVICE_TO_HOST));

  check(aclDestroyIntArray(plain));
  check(aclDestroyIntArray(batch_second));
  for (int i = 0; i < 3; ++i) {
    check(aclDestroyTensor(tensors[i]));
    check(aclrtFree(device[i]));
  }
  if (workspace != NULL) check(aclrtFree(workspace));
}

static double relative_error(void) {
  double error = 0, norm = 0;
  for (int m = 0; m < M; ++m) {
    for (int b = 0; b < B; ++b) {
      for (int n = 0; n < N; ++n) {
        double sum = 0;
        for (int k = 0; k < K; ++k) sum += (double)aclFloat16ToFloat(x1[m][b][k]) * aclFloat16ToFloat(x2[b][k][n]);
        error += pow(aclFloat16ToFloat(out[m][b][n]) - sum, 2);
        norm += sum * sum;
      }
    }
  }
  return sqrt(error / norm);
}

int main(void) {
  for (int b = 0; b < B; ++b) {
    for (int k = 0; k < K; ++k) {
      for (int m = 0; m < M; ++m) x1[m][b][k] = next_value();
      for (int n = 0; n < N; ++n) x2[b][k][n] = next_value();
    }
  }

  aclrtStream stream = NULL;
  check(aclInit(NULL));
  check(aclrtSetDevice(0));
  check(aclrtCreateStream(&stream));
  multiply(stream);
  check(aclrtDestroyStream(stream));
  check(aclrtResetDevice(0));
  check(aclFinalize());

  const double error = relative_error();
  printf("aclnnTransposeBatchMatMul: relative error %.1e\n", error);
  return error <= 1e-3 ? EXIT_SUCCESS : EXIT_FAILURE;
}
