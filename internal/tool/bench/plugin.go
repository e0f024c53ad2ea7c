package bench

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"weft/internal/tool/nccl"
)

// plugin is the transport that calls a library as NCCL does, over one comm each way.
type plugin struct {
	path         string
	wantedDevice string

	net      *nccl.Net
	device   int
	pciPath  string
	listener *nccl.ListenComm
	sender   *nccl.SendComm
	receiver *nccl.RecvComm

	registered             bool
	sendRegion, recvRegion nccl.Region
	sends, receives        queue[nccl.Request]
}

func (p *plugin) listen() (reply, error) {
	library, err := nccl.Open(p.path, nccl.NewestFirst)
	if err != nil {
		return reply{}, err
	}
	if missing := library.MissingSlots(); len(missing) > 0 {
		return reply{}, fmt.Errorf("the plugin's table lacks %s", strings.Join(missing, ", "))
	}
	if p.net, err = library.Init(nccl.Config{}); err != nil {
		return reply{}, err
	}
	deviceName, err := p.chooseDevice()
	if err != nil {
		return reply{}, err
	}
	handle := nccl.NewHandle()
	defer handle.Free()
	if p.listener, err = p.net.Listen(p.device, handle); err != nil {
		return reply{}, err
	}
	return reply{Name: library.Name(), Device: deviceName, Handle: slices.Clone(handle[:])}, nil
}

func (p *plugin) chooseDevice() (string, error) {
	count, err := p.net.Devices()
	if err != nil {
		return "", err
	}
	if count == 0 {
		return "", errors.New("the plugin offers no device" + unechoedLog())
	}
	var offered []string
	for device := range count {
		properties, err := p.net.Properties(device)
		if err != nil {
			return "", err
		}
		if slices.Contains([]string{"", strconv.Itoa(device), properties.Name}, p.wantedDevice) {
			p.device, p.pciPath = device, properties.PCIPath
			return properties.Name, nil
		}
		offered = append(offered, fmt.Sprintf("%d (%s)", device, properties.Name))
	}
	return "", fmt.Errorf("no device is called %q; the plugin offers %s", p.wantedDevice, strings.Join(offered, ", "))
}

// unechoedLog is where a plugin that declines quietly gives its reason.
func unechoedLog() string {
	var text strings.Builder
	for _, line := range nccl.TakeLog() {
		if line.Level == nccl.LogInfo {
			text.WriteString("\n  " + line.Text)
		}
	}
	return text.String()
}

func (p *plugin) connect(peerHandle []byte) error {
	return p.connectOr(peerHandle, func() error { return nil })
}

// connectOr calls wait between tries, and gives up if that fails.
func (p *plugin) connectOr(peerHandle []byte, wait func() error) (err error) {
	handle := nccl.NewHandle()
	defer handle.Free()
	copy(handle[:], peerHandle)
	for err == nil && (p.sender == nil || p.receiver == nil) {
		if p.sender == nil {
			p.sender, err = p.net.Connect(p.device, handle)
		}
		if p.receiver == nil && err == nil {
			p.receiver, err = p.listener.Accept()
		}
		if err == nil && (p.sender == nil || p.receiver == nil) {
			err = wait()
		}
	}
	if err != nil {
		return err
	}
	return p.listener.Close()
}

func (p *plugin) register(memory []byte) (err error) {
	if p.registered {
		err = errors.Join(p.sender.DeregMr(p.sendRegion), p.receiver.DeregMr(p.recvRegion))
	}
	if p.registered = memory != nil; !p.registered || err != nil {
		return err
	}
	if p.sendRegion, err = p.sender.RegMr(memory, nccl.PointerHost); err != nil {
		return err
	}
	p.recvRegion, err = p.receiver.RegMr(memory, nccl.PointerHost)
	return err
}

func (p *plugin) send(data []byte) (bool, error) {
	request, err := p.sender.Isend(nccl.Buffer{Data: data, Region: p.sendRegion})
	if request.Posted() {
		p.sends.push(request)
	}
	return request.Posted(), err
}

func (p *plugin) receive(data []byte) (bool, error) {
	request, err := p.receiver.Irecv(nccl.Buffer{Data: data, Region: p.recvRegion})
	if request.Posted() {
		p.receives.push(request)
	}
	return request.Posted(), err
}

func (p *plugin) sent() (bool, error) {
	done, err := p.sends.oldest().Test(nil)
	if done {
		p.sends.pop()
	}
	return done, err
}

func (p *plugin) received() (bool, int, error) {
	var sizes [1]int
	done, err := p.receives.oldest().Test(sizes[:])
	if done {
		p.receives.pop()
	}
	return done, sizes[0], err
}

func (p *plugin) close() error {
	return errors.Join(p.sender.Close(), p.receiver.Close(), p.net.Finalize())
}
