/*
 * Running a transform on the way to a sink.
 */
#ifndef INCSYNC_TRANSFORM_APPLY_H
#define INCSYNC_TRANSFORM_APPLY_H

#include "transform/transform.h"

typedef struct TransformRequest
{
	const Transform *transform;
	const RowShape *input; /* from transform_input_shape */
	const RowShape *output;
	bool keeps_order; /* of the input rows, which a join would not */
	Sink *next;
	RowFocus *focus;
	int64 *rows_made;
	bool names_origin; /* the last column of output gets the number of the input row, from 0 */
} TransformRequest;

extern Sink *transform_sink_open(const TransformRequest *request);
extern void transform_check_privileges(const Transform *transform, const RowShape *output);

#endif
