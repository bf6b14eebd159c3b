package tcpip

type overload struct{}
