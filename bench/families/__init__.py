"""The one list of cases. Each family is a table of the report."""

from bench.families import ascendc, conv, layout, matmul, model, swin, swin_block

FAMILIES = (
    conv.CONV,
    conv.VOLUME,
    matmul.MATMUL,
    matmul.PERMUTE,
    matmul.CALL,
    matmul.BATCH,
    matmul.SWEEP,
    matmul.CUBE,
    layout.LAYOUT,
    swin.LN_QKV,
    swin_block.ATTENTION,
    swin_block.BLOCK,
    ascendc.ASCENDC,
    model.MODEL,
)
