package rpc

import (
	"context"
	"net/http"
	"strings"

	"connectrpc.com/connect"
	"connectrpc.com/grpcreflect"

	"github.com/oncelog/oncelog/api/oncelog/v1/oncelogv1connect"
	"github.com/oncelog/oncelog/internal/broker"
	"github.com/oncelog/oncelog/internal/protoconv"
)

// services lists what is served.
func services(b *broker.Broker, options connect.HandlerOption) []service {
	return []service{
		at(oncelogv1connect.NewAccessServiceHandler(accessService{b}, options, connect.WithReadMaxBytes(accessBytesMax))),
		at(oncelogv1connect.NewClusterServiceHandler(clusterService{b}, options)),
		at(oncelogv1connect.NewConsoleServiceHandler(consoleService{b}, options)),
		at(oncelogv1connect.NewCursorServiceHandler(cursorService{b}, options)),
		at(oncelogv1connect.NewIDServiceHandler(idService{b}, options)),
		at(oncelogv1connect.NewMirrorServiceHandler(mirrorService{b}, options, connect.WithReadMaxBytes(mirrorBytesMax))),
		at(oncelogv1connect.NewQueueServiceHandler(queueService{b}, options)),
		at(oncelogv1connect.NewQuotaServiceHandler(quotaService{b}, options, connect.WithReadMaxBytes(quotaBytesMax))),
		at(oncelogv1connect.NewRecordServiceHandler(recordService{b}, options)),
		at(oncelogv1connect.NewSettingsServiceHandler(settingsService{b}, options)),
		at(oncelogv1connect.NewStatusServiceHandler(statusService{b}, options)),
		at(oncelogv1connect.NewStorageServiceHandler(storageService{b}, options)),
		at(oncelogv1connect.NewTopicServiceHandler(topicService{b}, options)),
		at(oncelogv1connect.NewTxnServiceHandler(txnService{b}, options)),
	}
}

// service is a handler, and the path that its methods are under.
type service struct {
	path    string
	handler http.Handler
}

func at(path string, handler http.Handler) service { return service{path, handler} }

// Register adds every service to mux. gRPC clients need the server to speak HTTP/2.
func Register(mux *http.ServeMux, b *broker.Broker) {
	options := connect.WithHandlerOptions(
		connect.WithInterceptors(faultCodes{}),
		connect.WithReadMaxBytes(protoconv.MessageBytesMax),
		// Most clients accept gzip unasked, and it costs far more than the network that it saves.
		connect.WithCompressMinBytes(protoconv.MessageBytesMax),
		connect.WithCodec(boundedProto{}),
		connect.WithCodec(strictJSON("json")),
		connect.WithCodec(strictJSON("json; charset=utf-8")),
	)
	var names []string
	mount := func(path string, handler http.Handler) { mux.Handle(http.MethodPost+" "+path, handler) }
	for _, s := range services(b, options) {
		mount(s.path, s.handler)
		names = append(names, strings.Trim(s.path, "/"))
	}
	reflector := grpcreflect.NewStaticReflector(names...)
	limit := connect.WithReadMaxBytes(reflectionBytesMax)
	mount(grpcreflect.NewHandlerV1(reflector, limit))
	mount(grpcreflect.NewHandlerV1Alpha(reflector, limit))
}

const reflectionBytesMax = 64 << 10

// faultCodes turns handlers' errors into statuses.
type faultCodes struct{}

func (faultCodes) WrapUnary(next connect.UnaryFunc) connect.UnaryFunc {
	return func(ctx context.Context, req connect.AnyRequest) (connect.AnyResponse, error) {
		res, err := next(ctx, req)
		return res, protoconv.Error(err)
	}
}

func (faultCodes) WrapStreamingHandler(next connect.StreamingHandlerFunc) connect.StreamingHandlerFunc {
	return func(ctx context.Context, conn connect.StreamingHandlerConn) error {
		return protoconv.Error(next(ctx, conn))
	}
}

func (faultCodes) WrapStreamingClient(next connect.StreamingClientFunc) connect.StreamingClientFunc {
	return next
}
