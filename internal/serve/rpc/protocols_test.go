package rpc_test

import (
	"bytes"
	"errors"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"

	"connectrpc.com/connect"
	"connectrpc.com/grpcreflect"

	oncelogv1 "github.com/oncelog/oncelog/api/oncelog/v1"
	"github.com/oncelog/oncelog/api/oncelog/v1/oncelogv1connect"
	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/protoconv"
	"github.com/oncelog/oncelog/internal/testkit/apitest"
	"github.com/oncelog/oncelog/oncelogtest"
)

func plainHTTP2(t *testing.T) *http.Client {
	transport := &http.Transport{Protocols: new(http.Protocols)}
	transport.Protocols.SetUnencryptedHTTP2(true)
	t.Cleanup(transport.CloseIdleConnections)
	return &http.Client{Transport: transport}
}

func TestEveryProtocolCarriesRecordsAndFaults(t *testing.T) {
	ctx, url := t.Context(), oncelogtest.Start(t).URL()
	for topic, protocol := range map[string]connect.ClientOption{"grpc": connect.WithGRPC(), "web": connect.WithGRPCWeb(), "json": connect.WithProtoJSON()} {
		records := oncelogv1connect.NewRecordServiceClient(plainHTTP2(t), url, protocol)
		res, err := records.Append(ctx, &oncelogv1.AppendRequest{Topic: topic, Records: []*oncelogv1.Record{{Value: []byte{}}, {}}})
		if err != nil || !slices.Equal(res.Offsets, []int64{0, 1}) {
			t.Fatalf("%s: got %v, %v", topic, res, err)
		}
		stream, err := records.Read(ctx, &oncelogv1.ReadRequest{Topic: topic})
		if err != nil {
			t.Fatal(err)
		}
		var got []*oncelogv1.Record
		for stream.Receive() {
			got = append(got, stream.Msg().Records...)
		}
		if stream.Err() != nil || len(got) != 2 || got[0].Value == nil || got[1].Value != nil {
			t.Errorf("%s: an empty value and a tombstone came back as %v, %v", topic, got, stream.Err())
		}

		_, err = records.Append(ctx, &oncelogv1.AppendRequest{Topic: topic, Partition: new(int32), ExpectedOffset: new(int64), Records: got})
		status, _ := errors.AsType[*connect.Error](err)
		if status == nil || status.Code() != connect.CodeFailedPrecondition || !errors.Is(protoconv.Fault(status), fault.OffsetConflict) {
			t.Errorf("%s: a conflict gave %v", topic, err)
		}
	}
}

func TestReflectionDescribesEveryMethod(t *testing.T) {
	stream := grpcreflect.NewClient(plainHTTP2(t), oncelogtest.Start(t).URL(), connect.WithGRPC()).NewStream(t.Context())
	defer stream.Close() //nolint:errcheck // Its answers have been checked.
	services, err := stream.ListServices()
	if err != nil || len(apitest.Methods()) < 10 {
		t.Fatalf("%d methods, %v", len(apitest.Methods()), err)
	}
	for _, method := range apitest.Methods() {
		if _, err := stream.FileContainingSymbol(method.FullName()); err != nil || !slices.Contains(services, method.Parent().FullName()) {
			t.Errorf("%s: %v", method.FullName(), err)
		}
	}
}

func TestBadRequestsAreRefused(t *testing.T) {
	url := oncelogtest.Start(t).URL()
	call := func(path, contentType string, body []byte) (int, string) {
		res, err := http.Post(url+path, contentType, bytes.NewReader(body))
		if err != nil {
			t.Fatal(err)
		}
		defer res.Body.Close()
		text, _ := io.ReadAll(res.Body)
		return res.StatusCode, string(text)
	}
	for _, c := range []struct{ contentType, body, want string }{
		{"application/json", `{"topic":"t","records":[{"valeu":"YQ=="}]}`, "valeu"},
		{"application/json; charset=utf-8", `{"topic":"t","expectedOffset":0}`, "need a partition"},
		{"application/proto", strings.Repeat("\x1a\x00", 3<<20), "fields"},
		{"application/proto", "\xff\xff", "unmarshal"},
	} {
		if status, text := call(oncelogv1connect.RecordServiceAppendProcedure, c.contentType, []byte(c.body)); status != 400 || !strings.Contains(text, c.want) {
			t.Errorf("%.60q gave %d %s", c.body, status, text)
		}
	}
	// Every field is optional on the wire, so every method must cope with none.
	for _, method := range apitest.Methods() {
		if method.IsStreamingServer() || method.IsStreamingClient() {
			continue
		}
		if status, text := call("/"+string(method.Parent().FullName())+"/"+string(method.Name()), "application/json", []byte("{}")); status >= 500 {
			t.Errorf("%s gave %d %s", method.FullName(), status, text)
		}
	}
}
