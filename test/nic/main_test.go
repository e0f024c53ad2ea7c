package nic

import (
	"testing"

	"weft/test/internal/softnic"
)

func TestMain(m *testing.M) { softnic.Main(m) }
