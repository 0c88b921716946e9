// The bits of the word at byte `place` that belong to the bytes from `first` up to `end`.
fn bits_in_range(place: u32, first: u32, end: u32) -> u32 {
    let places = place + vec4u(0, 1, 2, 3);
    let inside = (places >= vec4u(first)) & (places < vec4u(end));
    let bits = select(vec4u(), vec4u(0xff, 0xff00, 0xff0000, 0xff000000), inside);
    return bits.x | bits.y | bits.z | bits.w;
}
