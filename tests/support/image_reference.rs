//! What `graphs/image_pipeline.toml` computes, on the CPU.

pub const WIDTH: usize = 1024;
pub const HEIGHT: usize = 768;
/// The value of the `sharpen` parameter in the file.
pub const SHARPEN: u8 = 12;

/// The buffer `output`, given the buffer `input` (RGB, row by row) and the parameter `sharpen`.
pub fn reference(input: &[u8], sharpen: u8) -> Vec<u8> {
    assert_eq!(input.len(), 3 * WIDTH * HEIGHT);
    let luma = |rgb: &[u8]| (77 * i32::from(rgb[0]) + 150 * i32::from(rgb[1]) + 29 * i32::from(rgb[2])) >> 8;
    let gray: Vec<_> = input.chunks(3).map(luma).collect();

    let binomial = [(-2, 1), (-1, 4), (0, 6), (1, 4), (2, 1)];
    let rounded = |sums: Vec<i32>| Vec::from_iter(sums.into_iter().map(|sum| (sum + 8) >> 4));
    let half_blurred = rounded(filter(&gray, &binomial.map(|(offset, weight)| (offset, 0, weight))));
    let blurred = rounded(filter(&half_blurred, &binomial.map(|(offset, weight)| (0, offset, weight))));

    let sobel = [(1, -1, 1), (1, 0, 2), (1, 1, 1), (-1, -1, -1), (-1, 0, -2), (-1, 1, -1)];
    let (across, down) = (filter(&gray, &sobel), filter(&gray, &sobel.map(|(x, y, weight)| (y, x, weight))));

    let mut darker = [0; 256];
    gray.iter().for_each(|&level| darker[level as usize] += 1);
    (1..256).for_each(|level| darker[level] += darker[level - 1]);

    let blend = |at: usize| {
        let sharp = (gray[at] + (gray[at] - blurred[at]) * i32::from(sharpen) / 16).clamp(0, 255);
        let level = darker[sharp as usize] * 255 / gray.len();
        let edge = (across[at].abs() + down[at].abs()) >> 3;
        ((3 * level as i32 + edge) >> 2) as u8
    };
    (0..gray.len()).map(blend).collect()
}

/// For each pixel, the sum over the `(dx, dy, weight)` taps, with the border repeated outwards.
fn filter(image: &[i32], taps: &[(isize, isize, i32)]) -> Vec<i32> {
    let moved = |at: usize, by: isize, size: usize| at.saturating_add_signed(by).min(size - 1);
    let sum = |at: usize| {
        let (x, y) = (at % WIDTH, at / WIDTH);
        taps.iter().map(|&(dx, dy, weight)| weight * image[moved(y, dy, HEIGHT) * WIDTH + moved(x, dx, WIDTH)]).sum()
    };
    (0..image.len()).map(sum).collect()
}
