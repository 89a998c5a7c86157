#include <cublasLt.h>

#include <algorithm>
#include <utility>

#include "core/check.h"
#include "cuda/libraries.h"
#include "cuda/nvidia/owned.h"
#include "cuda/nvidia/status.h"

namespace tilewright::detail::gpu {
namespace {

void check(cublasStatus_t status, const char* call) {
  if (status != CUBLAS_STATUS_SUCCESS) throw cuda::Failure(join(call, " failed: ", cublasLtGetStatusString(status)));
}

struct Library {
  Library() { TILEWRIGHT_CHECKED(cublasLtCreate, &handle); }

  cublasLtHandle_t handle = nullptr;
};

cudaDataType type_of(DType dtype) {
  if (dtype == DType::i8) return CUDA_R_8I;
  if (dtype == DType::i32) return CUDA_R_32I;
  if (dtype == DType::f16) return CUDA_R_16F;
  return dtype == DType::bf16 ? CUDA_R_16BF : CUDA_R_32F;
}

/// cuBLASLt's matrices are column-major, so a row-major result is computed as its transpose: right^T @ left^T.
class LtGemm final : public LibraryCall {
 public:
  explicit LtGemm(Gemm gemm) : swapped_(gemm.result.row_major), integer_(gemm.factors == DType::i8) {
    if (swapped_) {
      std::swap(gemm.left, gemm.right);
      std::swap(gemm.rows, gemm.columns);
      for (GemmMatrix* matrix : {&gemm.left, &gemm.right, &gemm.result}) matrix->row_major = !matrix->row_major;
    }
    const bool tf32 = gemm.tf32 && gemm.factors == DType::f32;
    const cublasComputeType_t floats = tf32 ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F;
    TILEWRIGHT_CHECKED(cublasLtMatmulDescCreate, &operation_.handle, integer_ ? CUBLAS_COMPUTE_32I : floats,
                       integer_ ? CUDA_R_32I : CUDA_R_32F);
    set_transpose(CUBLASLT_MATMUL_DESC_TRANSA, gemm.left);
    set_transpose(CUBLASLT_MATMUL_DESC_TRANSB, gemm.right);
    describe(left_, gemm.factors, gemm.left, gemm.batch, gemm.rows, gemm.depth);
    describe(right_, gemm.factors, gemm.right, gemm.batch, gemm.depth, gemm.columns);
    describe(result_, gemm.sums, gemm.result, gemm.batch, gemm.rows, gemm.columns);
    aligned_ = choose(fast_alignment, fast_alignment);
    unaligned_ = integer_ ? aligned_ : choose(size_of(gemm.factors), size_of(gemm.sums));
  }

  [[nodiscard]] Index workspace_bytes() const override {
    return static_cast<Index>(std::max(aligned_.workspaceSize, unaligned_.workspaceSize));
  }

  void queue(const CallTensors& tensors, std::byte* workspace, Stream stream) const override {
    auto [left, right, bias, result] = tensors;
    if (swapped_) std::swap(left, right);
    const auto bits = [](const void* address) { return reinterpret_cast<std::uintptr_t>(address); };
    const Choice& choice = (bits(left) | bits(right) | bits(result)) % fast_alignment == 0 ? aligned_ : unaligned_;
    const float float_one = 1;
    const std::int32_t integer_one = 1;
    const std::int32_t zero = 0;  // in either type
    const void* one = integer_ ? static_cast<const void*>(&integer_one) : &float_one;
    TILEWRIGHT_CHECKED(cublasLtMatmul, library_, operation_.handle, one, left, left_.handle, right, right_.handle,
                       &zero, result, result_.handle, result, result_.handle, &choice.algo, workspace,
                       choice.workspaceSize, native(stream));
  }

 private:
  using Layout = Owned<cublasLtMatrixLayout_t, cublasLtMatrixLayoutDestroy>;
  using Choice = cublasLtMatmulHeuristicResult_t;

  static constexpr std::uint32_t fast_alignment = 16;

  void set_transpose(cublasLtMatmulDescAttributes_t side, const GemmMatrix& matrix) const {
    const std::int32_t operation = matrix.row_major ? CUBLAS_OP_T : CUBLAS_OP_N;
    TILEWRIGHT_CHECKED(cublasLtMatmulDescSetAttribute, operation_.handle, side, &operation, sizeof operation);
  }

  /// A layout gives the extents as stored, before any transpose.
  static void describe(Layout& layout, DType dtype, const GemmMatrix& matrix, Index batch, Index rows, Index columns) {
    if (matrix.row_major) std::swap(rows, columns);
    TILEWRIGHT_CHECKED(cublasLtMatrixLayoutCreate, &layout.handle, type_of(dtype), static_cast<std::uint64_t>(rows),
                       static_cast<std::uint64_t>(columns), matrix.pitch);
    if (batch == 1) return;
    const auto set = [&](cublasLtMatrixLayoutAttribute_t attribute, auto value) {
      TILEWRIGHT_CHECKED(cublasLtMatrixLayoutSetAttribute, layout.handle, attribute, &value, sizeof value);
    };
    set(CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, static_cast<std::int32_t>(batch));
    set(CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, std::int64_t{matrix.batch_stride});
  }

  [[nodiscard]] Choice choose(std::uint32_t alignment, std::uint32_t result_alignment) const {
    Owned<cublasLtMatmulPreference_t, cublasLtMatmulPreferenceDestroy> preference;
    TILEWRIGHT_CHECKED(cublasLtMatmulPreferenceCreate, &preference.handle);
    const auto set = [&](cublasLtMatmulPreferenceAttributes_t attribute, auto value) {
      TILEWRIGHT_CHECKED(cublasLtMatmulPreferenceSetAttribute, preference.handle, attribute, &value, sizeof value);
    };
    set(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, std::uint64_t{32} << 20);
    // The other schemes round the parts of a split sum to the output's type.
    set(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, std::uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE});
    set(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, alignment);
    set(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, alignment);
    set(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, result_alignment);
    set(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, result_alignment);
    Choice choice{};
    int found = 0;
    TILEWRIGHT_CHECKED(cublasLtMatmulAlgoGetHeuristic, library_, operation_.handle, left_.handle, right_.handle,
                       result_.handle, result_.handle, preference.handle, 1, &choice, &found);
    check(found > 0 ? choice.state : CUBLAS_STATUS_NOT_SUPPORTED, "cuBLASLt's search for an algorithm");
    return choice;
  }

  cublasLtHandle_t library_ = per_device<Library>().handle;
  bool swapped_;
  bool integer_;
  Owned<cublasLtMatmulDesc_t, cublasLtMatmulDescDestroy> operation_;
  Layout left_;
  Layout right_;
  Layout result_;
  // Addresses are known only to a run, which takes the algorithm that they allow.
  Choice aligned_{};
  Choice unaligned_{};
};

}  // namespace

std::unique_ptr<LibraryCall> plan_gemm(const Gemm& gemm) { return std::make_unique<LtGemm>(gemm); }

}  // namespace tilewright::detail::gpu
