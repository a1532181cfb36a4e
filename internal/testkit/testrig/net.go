//go:build linux

package testrig

import (
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"sync"
	"time"
)

const (
	// PortsPerBlock is how many consecutive ports ReservePorts sets aside.
	PortsPerBlock = 16

	// Blocks lie below the ephemeral range, so that no outgoing connection takes
	// a port while its server is down.
	firstPort  = 20000
	portBlocks = 512

	probeTimeout = 5 * time.Second
)

var reserved struct {
	sync.Mutex
	locks []net.PacketConn
}

// ReservePorts returns the first of PortsPerBlock free loopback ports. A UDP
// socket of the same number keeps other callers off the block, in this process
// and in others, until this process ends.
func ReservePorts() (int, error) {
	for _, block := range rand.Perm(portBlocks) {
		first := firstPort + block*PortsPerBlock
		lock, err := net.ListenPacket("udp", Loopback(first))
		if err != nil {
			continue
		}
		if !blockIsFree(first) {
			lock.Close()
			continue
		}
		reserved.Lock()
		defer reserved.Unlock()
		reserved.locks = append(reserved.locks, lock)
		return first, nil
	}
	return 0, errors.New("no block of loopback ports is free")
}

func blockIsFree(first int) bool {
	for port := first; port < first+PortsPerBlock; port++ {
		l, err := net.Listen("tcp", Loopback(port))
		if err != nil {
			return false
		}
		l.Close()
	}
	return true
}

// Loopback returns the address of a port on 127.0.0.1.
func Loopback(port int) string { return fmt.Sprintf("127.0.0.1:%d", port) }

func probeTCP(addr string) error {
	conn, err := net.DialTimeout("tcp", addr, probeTimeout)
	if err != nil {
		return err
	}
	return conn.Close()
}

// probeKafka waits for an answer, since Kafka accepts connections long before
// it reads from them.
func probeKafka(addr string) error {
	conn, err := net.DialTimeout("tcp", addr, probeTimeout)
	if err != nil {
		return err
	}
	defer conn.Close()
	if err := conn.SetDeadline(time.Now().Add(probeTimeout)); err != nil {
		return err
	}
	apiVersionsV0 := []byte{0, 0, 0, 10, 0, 18, 0, 0, 0, 0, 0, 1, 0, 0}
	if _, err := conn.Write(apiVersionsV0); err != nil {
		return err
	}
	_, err = io.ReadFull(conn, make([]byte, 8))
	return err
}

var probeClient = http.Client{Timeout: probeTimeout, Transport: &http.Transport{DisableKeepAlives: true}}

func probeHTTP(url string) error {
	resp, err := probeClient.Get(url)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusOK {
		return fmt.Errorf("GET %s: %s", url, resp.Status)
	}
	return nil
}
