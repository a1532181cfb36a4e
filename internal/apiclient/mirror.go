package apiclient

import (
	"cmp"
	"context"

	oncelogv1 "github.com/oncelog/oncelog/api/oncelog/v1"
	"github.com/oncelog/oncelog/api/oncelog/v1/oncelogv1connect"
	"github.com/oncelog/oncelog/internal/base/fault"
)

// VerifyMirror returns the result of a whole comparison, and calls progress on the way.
func VerifyMirror(ctx context.Context, service oncelogv1connect.MirrorServiceClient, name, topics string,
	progress func(*oncelogv1.VerifyMirrorResponse),
) (*oncelogv1.VerifyMirrorResponse, error) {
	stream, err := service.VerifyMirror(ctx, &oncelogv1.VerifyMirrorRequest{Name: name, Topics: topics})
	if err != nil {
		return nil, err
	}
	defer stream.Close()
	for stream.Receive() {
		if stream.Msg().Done {
			return stream.Msg(), nil
		}
		progress(stream.Msg())
	}
	return nil, cmp.Or(stream.Err(), error(fault.New(fault.Closed, "the server ended the comparison before it was done")))
}
