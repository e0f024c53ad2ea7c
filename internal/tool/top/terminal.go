package top

import (
	"bytes"
	"cmp"
	"context"
	"io"
	"os"
	"os/signal"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

const (
	home       = "\x1b[H"
	clearLine  = "\x1b[2K"
	clearBelow = "\x1b[J"
)

// Terminal is a screen that is redrawn in place. The last frame stays on it.
type Terminal struct{ *os.File }

// TerminalOf reports whether out is a terminal that can be redrawn.
func TerminalOf(out io.Writer) (Terminal, bool) {
	file, isFile := out.(*os.File)
	if !isFile || os.Getenv("TERM") == "dumb" {
		return Terminal{}, false
	}
	_, err := unix.IoctlGetTermios(int(file.Fd()), unix.TCGETS)
	return Terminal{file}, err == nil
}

// Show draws report, then what next returns after each interval, until q is
// pressed or a signal ends it.
func (t Terminal) Show(ctx context.Context, report Report, interval time.Duration, next func() (Report, error)) error {
	ctx, quit := signal.NotifyContext(ctx, unix.SIGINT, unix.SIGTERM, unix.SIGHUP)
	defer quit()
	redraw := make(chan os.Signal, 1)
	signal.Notify(redraw, unix.SIGWINCH, unix.SIGCONT)
	defer signal.Stop(redraw)
	keys := watchKeys(quit)
	defer keys.release()
	for frames := time.Tick(interval); ; {
		err := t.draw(report)
		if err != nil {
			return err
		}
		select {
		case <-ctx.Done():
			return nil
		case <-redraw:
			keys.grab() // the shell resets the terminal while a job is suspended
		case <-frames:
			if report, err = next(); err != nil {
				return err
			}
		}
	}
}

// Size leaves out the last row, which is for the cursor, so that nothing scrolls.
func (t Terminal) Size() Size {
	window, err := unix.IoctlGetWinsize(int(t.Fd()), unix.TIOCGWINSZ)
	if err != nil {
		window = &unix.Winsize{}
	}
	return Size{cmp.Or(int(window.Col), 80), max(cmp.Or(int(window.Row), 24)-1, 1)}
}

func (t Terminal) draw(report Report) error {
	lines := report.Screen(t.Size())
	_, err := t.WriteString(home + clearLine + strings.Join(lines, "\n"+clearLine) + "\n" + clearBelow)
	return err
}

// keyboard is standard input, if that is a terminal.
type keyboard struct{ original *unix.Termios }

func watchKeys(quit func()) keyboard {
	original, err := unix.IoctlGetTermios(unix.Stdin, unix.TCGETS)
	if err != nil {
		return keyboard{}
	}
	k := keyboard{original}
	k.grab()
	go func() {
		for typed := make([]byte, 64); ; {
			n, err := os.Stdin.Read(typed)
			if err != nil || bytes.ContainsAny(typed[:n], "qQ") {
				quit()
				return
			}
		}
	}()
	return k
}

// grab has keys arrive at once and unechoed. If it fails, Ctrl-C still works.
func (k keyboard) grab() {
	if k.original != nil {
		direct := *k.original
		direct.Lflag &^= unix.ICANON | unix.ECHO
		direct.Cc[unix.VMIN], direct.Cc[unix.VTIME] = 1, 0
		_ = unix.IoctlSetTermios(unix.Stdin, unix.TCSETS, &direct)
	}
}

func (k keyboard) release() {
	if k.original != nil {
		_ = unix.IoctlSetTermios(unix.Stdin, unix.TCSETS, k.original) // the terminal may be gone
	}
}
