// How far a ball flies against the air's drag. Usage: throw INPUT_FILE ANGLE_IN_DEGREES
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

int main(int argc, char **argv) {
  double speed, drag;
  FILE *input = argc == 3 ? fopen(argv[1], "r") : NULL;
  if (!input || fscanf(input, " speed = %lf drag = %lf", &speed, &drag) != 2) {
    fprintf(stderr, "give an input file with speed and drag, and an angle\n");
    return 1;
  }
  const double angle = atof(argv[2]) * acos(-1) / 180, step = 1e-5, gravity = 9.81;
  double x = 0, y = 0, vx = speed * cos(angle), vy = speed * sin(angle), top = 0;
  do {
    const double slowing = drag * hypot(vx, vy);
    vx -= slowing * vx * step, vy -= (slowing * vy + gravity) * step;
    x += vx * step, y += vy * step, top = fmax(top, y);
  } while (y > 0);
  printf("{\"reach\": %.17g, \"height\": %.17g}\n", x, top);
}
