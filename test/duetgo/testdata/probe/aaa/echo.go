package aaa

import (
	"io"
	"net"
)

// Echo sends text through a connection to Listener, and returns what arrives.
func Echo(text string) string {
	client, err := net.Dial("tcp4", Listener.Addr().String())
	Check(err)
	server, err := Listener.Accept()
	Check(err)
	defer server.Close()
	_, err = io.WriteString(client.(*net.TCPConn), text)
	Check(err)
	Check(client.Close())
	got, err := io.ReadAll(server)
	Check(err)
	return string(got)
}
