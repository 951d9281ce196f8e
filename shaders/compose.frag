#version 330 core
// Draws two pictures either side of a divider, each pixel as a flat square so that aliasing shows.
// Row 0 is the top in both the pictures and the framebuffer that is read back.

uniform sampler2D left;
uniform sampler2D right;
uniform int divider;       // the first column that shows the right picture
uniform int magnification;
uniform ivec2 corner;      // the pictures' pixel at the top left
uniform bool loupe;        // both sides start at `corner`, and pixels are ruled off

out vec4 colour;

void main() {
    ivec2 place = ivec2(gl_FragCoord.xy);
    bool on_right = place.x >= divider;
    if (loupe && on_right) place.x -= divider;
    // Past the edge the last pixel repeats, so that later smoothing finds no dark border.
    ivec2 pixel = clamp(corner + place / magnification, ivec2(0), textureSize(left, 0) - 1);
    vec3 shown = (on_right ? texelFetch(right, pixel, 0) : texelFetch(left, pixel, 0)).rgb;
    if (loupe && any(equal(place % magnification, ivec2(0)))) shown = mix(shown, vec3(0.4), 0.3);
    colour = vec4(shown, 1.0);
}
