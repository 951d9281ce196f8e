#version 330 core
// Moves a picture's relief to another camera. A vertex is (x, y, nearness), in screen pixels.
// The matrices take it to (x, y, 1) as shares of a picture, times a ratio of depths.

uniform mat4x3 to_canvas;
uniform mat4x3 to_backing;
uniform vec2 per_pixel;           // of the picture
uniform sampler2D backing_nearness;
uniform vec4 to_nearness;         // from the backing's shares to that texture's: times xy, plus zw
uniform float nearness_ratio;     // the backing's typical depth over this picture's
uniform float parallax;           // cells by which a nearness of 1 moves between the two
uniform float most_trust;

in vec3 vertex;
out vec2 place;
out vec3 backing_place;
out float trust;

const float NEAREST = 200.0;

void main() {
    vec4 point = vec4(vertex.xy, 1.0, vertex.z);
    vec3 seen = to_canvas * point;
    gl_Position = vec4(2.0 * seen.xy - seen.z, 0.999 * seen.z - 2.0 * vertex.z / NEAREST, seen.z);
    place = vertex.xy * per_pixel;

    // The backing is no use where this point was outside it, or hidden by something nearer.
    backing_place = to_backing * point;
    vec2 share = backing_place.xy / backing_place.z;
    float there = textureLod(backing_nearness, share * to_nearness.xy + to_nearness.zw, 0.0).r;
    float hidden = 0.97 * there - nearness_ratio * vertex.z / backing_place.z;
    bool framed = backing_place.z > 0.0 && all(lessThan(abs(share - 0.5), vec2(0.505)));
    trust = framed ? most_trust * (1.0 - smoothstep(0.5, 1.5, hidden * parallax)) : 0.0;
}
