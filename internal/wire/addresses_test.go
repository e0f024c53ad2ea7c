package wire

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestAHandleCarriesAsManyAddressesAsFit(t *testing.T) {
	const five = "10.0.0.1:7 10.0.1.1:7 10.0.2.1:7 10.0.3.1:7 10.0.4.1:7"
	for given, carried := range map[string]string{
		"10.0.0.1:7":            "10.0.0.1:7",
		"10.0.0.1:7 10.0.1.1:8": "10.0.0.1:7 10.0.1.1:8",
		five + " 10.0.5.1:7":    five,
		"10.0.0.1:7 10.0.1.1:7 10.0.2.1:8 10.0.3.1:7": "10.0.0.1:7 10.0.1.1:7 10.0.3.1:7",
		"10.0.0.1:7 10.0.1.1:8 10.0.2.1:7 10.0.3.1:7": "10.0.0.1:7 10.0.1.1:8",
		"[fd00::1]:7 [fd01::1]:7 [fd02::1]:7":         "[fd00::1]:7 [fd01::1]:7",
		"10.0.0.1:1 10.0.1.1:1":                       "10.0.0.1:1",
	} {
		var addresses []netip.AddrPort
		for text := range strings.FieldsSeq(given) {
			addresses = append(addresses, netip.MustParseAddrPort(text))
		}
		var handle Handle
		handle.SetAddresses(addresses)
		raw := handle.Encode()
		decoded, err := DecodeHandle(&raw)
		require.NoError(t, err)
		assert.Equal(t, addresses[0], decoded.Control, "every release dials this one to name its version")
		assert.Equal(t, "["+carried+"]", fmt.Sprint(decoded.Addresses()))
	}
}

func TestTheMostAddressesFitAHello(t *testing.T) {
	hello := Hello{Identity: Identity{strings.Repeat("h", maxName), strings.Repeat("r", 32), Spoken()}, Listener: 1 << 63, Session: 1 << 63, Resumes: true}
	for i := range hello.Secret {
		hello.Secret[i] = 255
	}
	for range MaxAddresses {
		hello.Addresses = append(hello.Addresses, netip.MustParseAddrPort("[fd00:1111:2222:3333:4444:5555:6666:7777]:65535"))
	}
	assert.LessOrEqual(t, len(AppendFrame(nil, &hello)), MaxHello)
}
