// A launch's parameters by the word, for a struct that layouts.wgsl describes.
#include "int64.wgsl"
#include "layouts.wgsl"

@group(1) @binding(0) var<uniform> parameter_words: array<vec4u, 6>;

fn parameter(word: u32) -> u32 {
    return parameter_words[word / 4][word % 4];
}
