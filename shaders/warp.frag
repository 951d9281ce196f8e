#version 330 core
// A warped picture, with the detail of a sharper one wherever that saw the same surface.

uniform sampler2D picture;
uniform sampler2D backing;

in vec2 place;
in vec3 backing_place;
in float trust;
out vec4 colour;

void main() {
    vec3 detail = textureLod(backing, backing_place.xy / backing_place.z, 0.0).rgb;
    colour = vec4(mix(textureLod(picture, place, 0.0).rgb, detail, clamp(trust, 0.0, 1.0)), 1.0);
}
