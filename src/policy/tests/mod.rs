mod images;
mod placement;
mod reading;
mod shares;
