package tcpip

type steering struct{}
