"""Products over the node dimension of strided features ``[P, nodes, T, slots, C]``.

A person's frames and channels form the columns of one matrix, which no copy lays out.
"""

import triton
import triton.language as tl


@triton.jit(
    do_not_specialize=[
        *("num_rows", "num_nodes", "num_slots", "matrix_person_stride", "matrix_row_stride"),
        *("matrix_slot_stride", "matrix_node_stride"),
    ]
)
def multiply_nodes(
    matrix,
    x,
    out,
    num_rows,
    num_nodes,
    num_slots,
    column_count,
    matrix_person_stride,
    matrix_row_stride,
    matrix_slot_stride,
    matrix_node_stride,
    x_person_stride,
    x_node_stride,
    x_frame_stride,
    x_slot_stride,
    out_person_stride,
    out_row_stride,
    out_frame_stride,
    out_slot_stride,
    CHANNELS: tl.constexpr,
    SUMMED_SLOTS: tl.constexpr,
    NODE_BLOCK_COUNT: tl.constexpr,
    PRECISION: tl.constexpr,
    BLOCK_NODES: tl.constexpr,
    BLOCK_COLUMNS: tl.constexpr,
):
    """``out[p, i, t, k] = sum_j matrix[p, i, k, j] x[p, j, t, k]``, summed over ``SUMMED_SLOTS`` k."""
    index = tl.program_id(0)
    slot = index % num_slots
    index //= num_slots
    row_block_count = tl.cdiv(num_rows, BLOCK_NODES)
    row = (index % row_block_count * BLOCK_NODES + tl.arange(0, BLOCK_NODES))[:, None]
    index //= row_block_count
    column_block_count = tl.cdiv(column_count, BLOCK_COLUMNS)
    column = index % column_block_count * BLOCK_COLUMNS + tl.arange(0, BLOCK_COLUMNS)
    person = index // column_block_count
    is_column = column[None, :] < column_count

    matrix += person * matrix_person_stride + row * matrix_row_stride
    x += person * x_person_stride + _locate_columns(column, x_frame_stride, CHANNELS)
    total = tl.zeros((BLOCK_NODES, BLOCK_COLUMNS), tl.float32)
    for step in range(SUMMED_SLOTS * NODE_BLOCK_COUNT):
        k = slot + step // NODE_BLOCK_COUNT
        node = step % NODE_BLOCK_COUNT * BLOCK_NODES + tl.arange(0, BLOCK_NODES)
        x_pointer = x + k * x_slot_stride + node[:, None] * x_node_stride
        x_tile = tl.load(x_pointer, (node[:, None] < num_nodes) & is_column, 0.0)
        matrix_pointer = matrix + k * matrix_slot_stride + node[None, :] * matrix_node_stride
        matrix_tile = tl.load(matrix_pointer, (row < num_rows) & (node[None, :] < num_nodes), 0.0)
        total = tl.dot(matrix_tile.to(x_tile.dtype), x_tile, total, input_precision=PRECISION)
    out += person * out_person_stride + slot * out_slot_stride + row * out_row_stride
    out += _locate_columns(column, out_frame_stride, CHANNELS)
    tl.store(out, total, (row < num_rows) & is_column)


@triton.jit(do_not_specialize=["num_rows", "num_nodes", "num_slots"])
def multiply_node_pairs(
    left,
    right,
    out,
    num_rows,
    num_nodes,
    num_slots,
    column_count,
    columns_per_split,
    left_person_stride,
    left_node_stride,
    left_frame_stride,
    left_slot_stride,
    right_person_stride,
    right_node_stride,
    right_frame_stride,
    right_slot_stride,
    CHANNELS: tl.constexpr,
    PRECISION: tl.constexpr,
    BLOCK_NODES: tl.constexpr,
    BLOCK_COLUMNS: tl.constexpr,
):
    """``out[split, p, i, k, j] = sum_{t, c} left[p, i, t, k, c] right[p, j, t, k, c]``."""
    slot = tl.program_id(0) % num_slots
    person = tl.program_id(0) // num_slots
    node_block_count = tl.cdiv(num_nodes, BLOCK_NODES)
    row = (tl.program_id(1) // node_block_count * BLOCK_NODES + tl.arange(0, BLOCK_NODES))[:, None]
    node = tl.program_id(1) % node_block_count * BLOCK_NODES + tl.arange(0, BLOCK_NODES)
    left += person * left_person_stride + slot * left_slot_stride + row * left_node_stride
    right += person * right_person_stride + slot * right_slot_stride
    right += node[:, None] * right_node_stride

    first_column = tl.program_id(2) * columns_per_split
    end_column = tl.minimum(first_column + columns_per_split, column_count)
    total = tl.zeros((BLOCK_NODES, BLOCK_NODES), tl.float32)
    for start in range(first_column, end_column, BLOCK_COLUMNS):
        column = tl.multiple_of(start, BLOCK_COLUMNS) + tl.arange(0, BLOCK_COLUMNS)
        is_column = column[None, :] < column_count
        left_pointer = left + _locate_columns(column, left_frame_stride, CHANNELS)
        left_tile = tl.load(left_pointer, (row < num_rows) & is_column, 0.0)
        right_pointer = right + _locate_columns(column, right_frame_stride, CHANNELS)
        right_tile = tl.load(right_pointer, (node[:, None] < num_nodes) & is_column, 0.0)
        total = tl.dot(left_tile, tl.trans(right_tile), total, input_precision=PRECISION)

    matrix_index = tl.program_id(2) * (tl.num_programs(0) // num_slots) + person
    offset = ((matrix_index * num_rows + row) * num_slots + slot) * num_nodes + node[None, :]
    tl.store(out + offset, total, (row < num_rows) & (node[None, :] < num_nodes))


@triton.jit
def _locate_columns(column, frame_stride, CHANNELS: tl.constexpr):
    return (column // CHANNELS * frame_stride + column % CHANNELS)[None, :]
