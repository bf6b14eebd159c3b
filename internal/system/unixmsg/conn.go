// Package unixmsg sends JSON messages over a Unix socket, one to a packet, with descriptors beside them.
package unixmsg

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"syscall"
	"time"
)

// MaxMessage bounds a message.
const MaxMessage = 64 << 10

// maxDescriptors is the kernel's SCM_MAX_FD.
const maxDescriptors = 253

// Timeout bounds each wait for the other side to take or answer a message.
const Timeout = 5 * time.Second

// A Conn sends messages of type Out and receives those of type In. One
// goroutine may receive while others send.
type Conn[Out, In any] struct {
	*net.UnixConn
	buffer, rights []byte
	discard        func(descriptors []int) // those of a message that is refused
}

// AcceptingDescriptors returns a Conn that accepts descriptors.
func AcceptingDescriptors[Out, In any](c *net.UnixConn) *Conn[Out, In] {
	return LimitingDescriptors[Out, In](c, maxDescriptors, CloseAll)
}

// LimitingDescriptors returns a Conn that refuses a message with more than about limit descriptors.
// It gives discard the descriptors of any message that it refuses.
func LimitingDescriptors[Out, In any](c *net.UnixConn, limit int, discard func([]int)) *Conn[Out, In] {
	return &Conn[Out, In]{UnixConn: c, rights: make([]byte, syscall.CmsgSpace(4*limit)), discard: discard}
}

// DiscardingDescriptors returns a Conn on which the kernel discards descriptors.
func DiscardingDescriptors[Out, In any](c *net.UnixConn) *Conn[Out, In] {
	return &Conn[Out, In]{UnixConn: c, discard: CloseAll}
}

// Send sends a message and copies of the descriptors.
func (c *Conn[Out, In]) Send(message Out, descriptors ...int) error {
	data, err := json.Marshal(message)
	if err != nil {
		return err
	}
	var rights []byte
	if len(descriptors) > 0 {
		rights = syscall.UnixRights(descriptors...)
	}
	_ = c.SetWriteDeadline(time.Now().Add(Timeout))
	_, _, err = c.WriteMsgUnix(data, rights, nil)
	return err
}

// Receive returns the next message and its descriptors, which the caller must close.
func (c *Conn[Out, In]) Receive() (message In, descriptors []int, err error) {
	if c.buffer == nil {
		c.buffer = make([]byte, MaxMessage)
	}
	n, rightsLen, flags, _, err := c.ReadMsgUnix(c.buffer, c.rights)
	if err != nil {
		return message, nil, err
	}
	controls, _ := syscall.ParseSocketControlMessage(c.rights[:rightsLen])
	for i := range controls {
		some, _ := syscall.ParseUnixRights(&controls[i])
		descriptors = append(descriptors, some...)
	}
	switch {
	case n == 0:
		err = io.EOF
	case flags&syscall.MSG_TRUNC != 0:
		err = fmt.Errorf("a message is longer than %d bytes", MaxMessage)
	case flags&syscall.MSG_CTRUNC != 0:
		err = errors.New("descriptors in a message were refused; if they were wanted, raise the limit on open files")
	default:
		err = json.Unmarshal(c.buffer[:n], &message)
	}
	if err != nil {
		c.discard(descriptors)
		return message, nil, err
	}
	return message, descriptors, nil
}

// CloseAll closes descriptors.
func CloseAll(descriptors []int) {
	for _, fd := range descriptors {
		_ = syscall.Close(fd)
	}
}
