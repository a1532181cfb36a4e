package server

import (
	"errors"
	"io"
	"net"
	"testing"
	"time"
)

func TestBothPortsDrawOnOneShareOfOpenFiles(t *testing.T) {
	s, err := Open(t.TempDir(), Config{Kafka: "127.0.0.1:0", HTTP: "127.0.0.1:0"})
	if err != nil {
		t.Fatal(err)
	}
	defer s.Close()
	s.httpLimits.connections.Add(int64(s.node.Descriptors().Clients))
	conn, err := net.Dial("tcp", s.KafkaAddr())
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(time.Minute))
	if _, err := conn.Read(make([]byte, 1)); !errors.Is(err, io.EOF) || s.kafka.Stats().Accepted != 0 {
		t.Errorf("with HTTP holding the whole share, a Kafka connection gives %v", err)
	}
}
