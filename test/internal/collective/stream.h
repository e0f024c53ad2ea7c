// What the stand-ins for NCCL and for CUDA's driver share.
#pragma once

struct stream {
	int capturing, launched, done;
	float milliseconds;
};
