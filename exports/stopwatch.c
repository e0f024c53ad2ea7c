#include "stopwatch.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdatomic.h>

enum { CUDA_NOT_READY = 600, CAPTURE_RELAXED = 2 };

static struct {
	int (*create)(void **event, unsigned flags);
	int (*record)(void *event, void *stream);
	int (*elapsed)(float *milliseconds, void *begin, void *end);
	int (*destroy)(void *event);
	int (*exchange_capture_mode)(int *mode);
} cuda;
static atomic_bool has_driver;

static void find_driver(void) {
	void *driver = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD);
	has_driver = driver && (cuda.create = dlsym(driver, "cuEventCreate")) && (cuda.record = dlsym(driver, "cuEventRecord")) &&
	             (cuda.elapsed = dlsym(driver, "cuEventElapsedTime")) && (cuda.destroy = dlsym(driver, "cuEventDestroy_v2")) &&
	             (cuda.exchange_capture_mode = dlsym(driver, "cuThreadExchangeStreamCaptureMode"));
}

void weft_stopwatch_find_driver(void) {
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	pthread_once(&once, find_driver);
}

bool weft_stopwatch_start(struct weft_stopwatch *watch, void *stream, struct weft_sample sample) {
	if (!has_driver || watch->broken || watch->started - watch->taken == WEFT_LAPS) return false;
	struct weft_lap *lap = &watch->laps[watch->started % WEFT_LAPS];
	lap->sample = sample;
	watch->stream = stream;
	watch->broken = (!lap->begin && (cuda.create(&lap->begin, 0) || cuda.create(&lap->end, 0))) || cuda.record(lap->begin, stream);
	return !watch->broken;
}

void weft_stopwatch_stop(struct weft_stopwatch *watch) {
	watch->broken = cuda.record(watch->laps[watch->started++ % WEFT_LAPS].end, watch->stream);
}

bool weft_stopwatch_take(struct weft_stopwatch *watch, struct weft_sample *sample) {
	if (watch->broken || watch->taken == watch->started) return false;
	struct weft_lap *lap = &watch->laps[watch->taken % WEFT_LAPS];
	// In the default mode, asking about an event would spoil a graph that another stream is capturing.
	int mode = CAPTURE_RELAXED;
	float milliseconds;
	cuda.exchange_capture_mode(&mode);
	int result = cuda.elapsed(&milliseconds, lap->begin, lap->end);
	cuda.exchange_capture_mode(&mode);
	watch->broken = result && result != CUDA_NOT_READY;
	if (result) return false;
	watch->taken++;
	*sample = lap->sample;
	sample->duration = milliseconds > 0 ? milliseconds * 1e6 + 0.5 : 0;
	return true;
}

void weft_stopwatch_reset(struct weft_stopwatch *watch) {
	for (struct weft_lap *lap = watch->laps; lap < watch->laps + WEFT_LAPS; lap++) {
		if (lap->begin) cuda.destroy(lap->begin);
		if (lap->end) cuda.destroy(lap->end);
	}
	*watch = (struct weft_stopwatch){0};
}
