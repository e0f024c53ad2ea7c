package nccl

// #include "log.h"
// static void *logger(void) { return host_log; }
import "C"

import "unsafe"

// LogLevel is the severity of a log line.
type LogLevel int

// NCCL's log levels.
const (
	LogNone LogLevel = iota
	LogVersion
	LogWarn
	LogInfo
	LogAbort
	LogTrace
)

// Subsystems is the mask by which NCCL filters log lines.
type Subsystems uint64

// The subsystems that a network plugin logs under.
const (
	SubsystemInit Subsystems = 0x1
	SubsystemNet  Subsystems = 0x10
	SubsystemEnv  Subsystems = 0x80
	SubsystemAll             = ^Subsystems(0)
)

// LogLine is one call of the logger.
type LogLine struct {
	Level LogLevel
	Mask  Subsystems
	Text  string
}

// TakeLog returns what the plugins of this process have logged since the last call, up to the latest 1024 lines.
func TakeLog() []LogLine {
	var lines []LogLine
	var line C.host_log_line
	for C.host_log_take(&line) != 0 {
		lines = append(lines, LogLine{LogLevel(line.level), Subsystems(line.mask), C.GoString(&line.text[0])})
	}
	return lines
}

// Logger is the C function that plugins log through.
func Logger() unsafe.Pointer { return C.logger() }

// EchoLog also writes lines of up to the given level to standard error, at once, so that they survive a crash.
func EchoLog(level LogLevel) { C.host_log_echo(C.int(level)) }
