package server

import (
	"net"
	"time"

	"golang.org/x/time/rate"
)

// connectionLimits are the most connections that one port takes, in all and from one address.
type connectionLimits struct{ port, address int }

func (s *Server) connectionLimits() connectionLimits {
	limits := s.node.ConnectionLimits()
	return connectionLimits{port: limits.Port, address: limits.Address}
}

// withinFiles wraps a listener for clients, so that both ports together keep to their share of open files.
func (s *Server) withinFiles(socket net.Listener) net.Listener {
	return &sharingListener{Listener: socket, server: s, most: s.node.Descriptors().Clients, warning: rate.Sometimes{Interval: time.Minute}}
}

// sharingListener leaves its connections unwrapped, so that sendfile still works on them.
type sharingListener struct {
	net.Listener
	server  *Server
	most    int
	warning rate.Sometimes
}

func (l *sharingListener) Accept() (net.Conn, error) {
	for s := l.server; ; {
		conn, err := l.Listener.Accept()
		if err != nil || s.kafka.Stats().Connections+int(s.httpLimits.connections.Load()) < l.most {
			return conn, err
		}
		l.warning.Do(func() {
			s.log.Warn("refused a connection for lack of open files; raise ulimit -n", "connections", l.most)
		})
		conn.Close()
	}
}
