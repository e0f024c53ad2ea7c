package main

// #include "abi.h"
import "C"

import "encoding/json"

// weftStartup_v1 is for weft doctor, which calls it after init. It returns a preflight.Startup as JSON that is never freed, or NULL.
//
//export weftStartup_v1
func weftStartup_v1() *C.char {
	var result C.weft_result
	defer recoverPanic(&result)
	record, _ := json.Marshal(weft.Startup()) // it holds only text
	return permanentString(string(record))
}
