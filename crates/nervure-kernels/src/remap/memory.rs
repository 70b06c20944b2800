//! Memory that is read at random.

/// `len` copies of `value`, on huge pages if there are any.
pub fn filled<T: Copy>(value: T, len: usize) -> Vec<T> {
    let mut table = Vec::with_capacity(len);
    nervure_tensor::prefer_huge_pages(table.spare_capacity_mut());
    table.resize(len, value);
    table
}
