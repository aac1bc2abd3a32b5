//! Checking arrays that come through the C data interface, whose producers need not keep Arrow's rules.

use arrow_data::{ArrayData, ByteView, MAX_INLINE_VIEW_LEN, layout, validate_binary_view};
use boundlib::arrow_array::OffsetSizeTrait;
use boundlib::arrow_array::ffi::FFI_ArrowArray;
use boundlib::arrow_schema::{ArrowError, DataType, UnionMode};

/// Far more values than fit in memory, and few enough that their sizes in bits don't overflow.
const LENGTH_MAX: usize = 1 << 48;

fn require(condition: bool, fault: &str) -> Result<(), ArrowError> {
    if condition { Ok(()) } else { Err(ArrowError::CDataInterface(fault.into())) }
}

/// What Arrow's import takes for granted: that the array has the buffers and children of its type.
pub fn check_parts(array: &FFI_ArrowArray, data_type: &DataType) -> Result<(), ArrowError> {
    require(!array.is_released(), "it has been released")?;
    require(array.len() < LENGTH_MAX && array.offset() < LENGTH_MAX, "its length or offset is out of range")?;
    let is_negative =
        matches!(data_type, DataType::FixedSizeBinary(size) | DataType::FixedSizeList(_, size) if *size < 0);
    require(!is_negative, "its type has a negative size")?;
    let (layout, children) = (layout(data_type), boundlib::child_fields(data_type));
    let buffers = layout.buffers.len() + usize::from(layout.can_contain_null_mask);
    let has_buffers = match data_type {
        // Polars gives it a validity buffer.
        DataType::Null => array.num_buffers() <= 1,
        _ if layout.variadic => (buffers + 1..LENGTH_MAX).contains(&array.num_buffers()),
        _ => array.num_buffers() == buffers,
    };
    require(
        has_buffers && array.num_children() == children.len(),
        "its buffers or children are not those of its type",
    )?;
    if matches!(data_type, DataType::Utf8 | DataType::Binary | DataType::LargeUtf8 | DataType::LargeBinary) {
        require(!array.buffer(1).is_null() || array.len() + array.offset() == 0, "it has no offsets")?;
    }
    if let (DataType::Dictionary(_, values), Some(dictionary)) = (data_type, array.dictionary()) {
        check_parts(dictionary, values)?;
    }
    (0..).zip(&children).try_for_each(|(index, child)| check_parts(array.child(index), child.data_type()))
}

/// Arrow's full validation, but for dictionary keys, which may lead nowhere under a null parent. The core checks those.
pub fn check_column(data: &ArrayData) -> Result<(), ArrowError> {
    data.validate()?;
    check_values(data)
}

fn check_values(data: &ArrayData) -> Result<(), ArrowError> {
    data.validate_nulls()?;
    match data.data_type() {
        DataType::Dictionary(..) => {}
        DataType::Utf8 if is_plain_ascii::<i32>(data) => {}
        DataType::LargeUtf8 if is_plain_ascii::<i64>(data) => {}
        DataType::Utf8View if has_ascii_views(data) => {}
        DataType::Union(fields, mode) => {
            for (row, id) in data.buffer::<i8>(0)[..data.len()].iter().enumerate() {
                let child =
                    fields.iter().position(|(known, _)| known == *id).map(|index| &data.child_data()[index]);
                let is_inside = |child: &ArrayData| {
                    *mode == UnionMode::Sparse || (data.buffer::<i32>(1)[row] as usize) < child.len()
                };
                require(child.is_some_and(is_inside), "a union's type id or offset leads nowhere")?;
            }
        }
        _ => data.validate_values()?,
    }
    data.child_data().iter().try_for_each(check_values)
}

/// Most text passes this, which is several times quicker than looking at each value.
fn is_plain_ascii<O: OffsetSizeTrait>(data: &ArrayData) -> bool {
    let Some(offsets) = data.buffer::<O>(0).get(..=data.len()) else { return false };
    let ascend = offsets.iter().zip(&offsets[1..]).fold(true, |all, (start, end)| all & (start <= end));
    let bytes = data.buffers()[1].get(offsets[0].as_usize()..offsets[data.len()].as_usize());
    ascend && bytes.is_some_and(<[u8]>::is_ascii)
}

/// The same for views, in which Polars hands over all its text.
fn has_ascii_views(data: &ArrayData) -> bool {
    const INLINE_HIGH_BITS: u128 = (u128::MAX / 0xff * 0x80) << u32::BITS;
    let (views, buffers) = (&data.buffer::<u128>(0)[..data.len()], &data.buffers()[1..]);
    let is_ascii = |&view: &u128| match ByteView::from(view) {
        ByteView { length: ..=MAX_INLINE_VIEW_LEN, .. } => view & INLINE_HIGH_BITS == 0,
        long => {
            buffers[long.buffer_index as usize][long.offset as usize..][..long.length as usize].is_ascii()
        }
    };
    // The first check is what keeps the second within the buffers.
    validate_binary_view(views, buffers).is_ok() && views.iter().all(is_ascii)
}
