package main

import (
	"bufio"
	"bytes"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
)

const (
	// largestBody is the most that a request for records may have.
	largestBody = 128 << 20
	// httpConnectionsBudgetMB is the bound that docs/security.md states for this work.
	httpConnectionsBudgetMB = 3000
)

func connectionHTTPRows() []Row {
	return []Row{
		{
			Name: "connections-http", Work: "10,000 HTTP connections, half of them following a topic, while 8 more send bodies of 128 MiB", Order: 161,
			Sides: []Side{{Name: "oncelog", Peer: oncelogPeer(1)}}, Run: holdHTTPConnections, Cold: true, Rounds: 1,
			Targets: []Target{{Metric: perConnection}, atMost(Memory, httpConnectionsBudgetMB, "")},
		},
	}
}

func holdHTTPConnections(t *Trial) error {
	topics := make([]string, 3)
	for i := range topics {
		var err error
		if topics[i], err = t.Topic(1); err != nil {
			return err
		}
	}
	quiet, small, large := topics[0], topics[1], topics[2]
	before := t.Servers.Usage().AnonBytes
	for i := range manyConnections {
		conn, err := dialHTTP(t)
		if err != nil {
			return err
		}
		if t.Cleanup(conn.Close); i%2 == 0 {
			err = conn.records(http.MethodGet, quiet, "?follow", nil)
		} else {
			err = conn.records(http.MethodGet, small, "", nil)
		}
		if err != nil {
			return fmt.Errorf("connection %d: %w", i, err)
		}
	}
	t.Report(perConnection, float64(t.Servers.Usage().AnonBytes-before)/manyConnections/1e3)

	const lineBytes = 2 << 10
	line := `{"value":"` + strings.Repeat("v", lineBytes-len(`{"value":""}`+"\n")) + `"}` + "\n"
	body := bytes.Repeat([]byte(line), largestBody/lineBytes)
	sent := make([]int64, largestSenders)
	err := t.Repeat(largestSenders, func(worker int) (int64, error) {
		conn, err := dialHTTP(t)
		if err != nil {
			return 0, err
		}
		defer conn.Close()
		sent[worker] += largestBody / lineBytes
		return largestBody / lineBytes, conn.records(http.MethodPost, large, "", body)
	})
	if err != nil {
		return err
	}
	var total int64
	for _, n := range sent {
		total += n
	}
	return t.ExpectStored(large, 1, total)
}

// httpConn is one connection, since a client's pool would reuse those that should stay idle.
type httpConn struct{ net.Conn }

func dialHTTP(t *Trial) (httpConn, error) {
	conn, err := net.Dial("tcp", strings.TrimPrefix(t.Servers[0].URL(), "http://"))
	return httpConn{conn}, err
}

func (c httpConn) records(method, topic, query string, body []byte) error {
	req, err := http.NewRequest(method, "http://localhost/v1/topics/"+topic+"/records"+query, bytes.NewReader(body))
	if err != nil {
		return err
	}
	if err := req.Write(c); err != nil {
		return err
	}
	res, err := http.ReadResponse(bufio.NewReader(c), req)
	if err != nil || res.StatusCode == http.StatusOK && query != "" { // A follower's reply never ends.
		return err
	}
	answer, err := io.ReadAll(res.Body)
	if err == nil && res.StatusCode != http.StatusOK {
		err = fmt.Errorf("%s: %s", res.Status, answer)
	}
	return err
}
